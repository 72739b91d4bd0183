"""What an analysis hands to the engine, and how it is cut into blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

CORES_PER_CALL = 128
"""On more cores than this, a task makes several calls, so that the scheduler and the disk keep up."""


def concatenate(blocks: Sequence[Arrays]) -> Arrays:
    """Join blocks along their first axis, except that arrays named `total_*` are added up."""
    return {
        name: np.sum([block[name] for block in blocks], axis=0)
        if name.startswith("total_")
        else np.concatenate([block[name] for block in blocks])
        for name in blocks[0]
    }


@dataclass(frozen=True)
class Headline:
    """The statistic whose p-value can be read from the checkpoints while a null is still running."""

    label: str
    array: str
    index: tuple[int, ...]
    observed: float


@dataclass(frozen=True)
class Work:
    """Independent units of work, numbered from 0: permutations, folds, files or voxels.

    A unit's result must depend on the data and its number alone, never on the block it falls in.
    """

    name: str
    """What the units are, in the plural. Users see it in the progress bar and on the dashboard."""
    count: int
    function: Callable[..., Any]
    """`function(data, units: range) -> Arrays`. It travels in the task graph, so binds nothing large."""
    block_size: int
    """The most units that one call of `function` should take."""
    smallest_block: int = 1
    """Below this many units a task's fixed cost outweighs the use of another core."""
    reduce: Callable[[Sequence[Arrays]], Arrays] = concatenate
    parts: int = 1
    merge: Callable[[Any, range, list[Any]], Arrays] | None = None
    """If set, each block is `merge(data, units, [function(data, units, part) for part in range(parts)])`."""
    headline: Headline | None = None


def plan_blocks(work: Work, gaps: Sequence[range], cores: int, block_size: int | None) -> list[list[range]]:
    """Cut each gap into near-equal blocks, in a number that keeps every core busy to the end."""
    total = sum(map(len, gaps))
    if block_size is None and total:
        lanes = ceil(cores / work.parts)
        largest = work.block_size * (ceil(cores / CORES_PER_CALL) if work.parts == 1 else 1)
        rounds = ceil(total / (largest * lanes))
        block_size = min(largest, max(work.smallest_block, ceil(total / (rounds * lanes))))
    return [cut(gap, block_size or 1) for gap in gaps]


def cut(units: range, size: int) -> list[range]:
    """Near-equal ranges of at most `size` units."""
    count = ceil(len(units) / size)
    bounds = [units.start + len(units) * piece // count for piece in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]
