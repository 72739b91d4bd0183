"""Permutations that break the link between target and connectivity, and keep every other structure.

*Items* (subjects, or one subject's rows) come in *blocks* (families, or blocks of trials). Blocks of
one type trade places whole, and the items of one class trade places inside their block.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from math import exp, lgamma
from typing import Any

import numpy as np

from hpccpm.errors import InputError, some
from hpccpm.kernels.scoring import adjusted, make_nuisance
from hpccpm.kernels.transforms import fit_transform
from hpccpm.sampling.randomness import random_keys, shuffle_within
from hpccpm.sampling.sample import Sample

MIN_VARYING_SHARE = 0.1


@dataclass(frozen=True)
class Exchangeability:
    item: np.ndarray
    """(observation) Items are numbered in order of type, block and class."""
    first_row: np.ndarray
    """(item)"""
    block: np.ndarray
    """(item)"""
    rank: np.ndarray
    """(item) its class, numbered within the block"""
    block_type: np.ndarray
    """(block)"""
    description: str
    movable_share: float
    """Of the subjects, those whose target can change."""
    log_arrangements: float
    """The log of the number of different targets that permuting can give."""

    def sources(self, seed: int, permutations: range) -> np.ndarray:
        """(permutation, observation): the row whose target each observation takes."""
        blocks, items = len(self.block_type), len(self.block)
        keys = random_keys(seed, "permutations", permutations, blocks + items * (items > blocks))
        order = shuffle_within(self.block_type, keys[:, :blocks])
        if items > blocks:
            # Read as each block's new place, a uniform shuffle within types is still one.
            order = shuffle_within(order[:, self.block] * (self.rank.max() + 1) + self.rank, keys[:, blocks:])
        return self.first_row[order].take(self.item, axis=1)

    def smallest_p(self, permutations: int) -> float:
        return max(1 / (1 + permutations), exp(-self.log_arrangements))


def exchangeability(sample: Sample, strata: np.ndarray | None = None) -> Exchangeability:
    """Permutations stay within sites, and within any further (observation) `strata`."""
    size = len(sample.rows)
    places = list(
        zip(
            *(
                np.zeros(size, int).tolist() if each is None else each.tolist()
                for each in (sample.site, strata)
            ),
            strict=True,
        )
    )
    first = np.unique(sample.subject, return_index=True)[1]
    members: dict[Any, list[tuple[Any, int]]] = defaultdict(list)
    if between := np.array_equal(sample.target, sample.target[first][sample.subject]):
        visited = defaultdict(set)
        for subject, place in zip(sample.subject.tolist(), places, strict=True):
            visited[subject].add(place)
        for subject, row in enumerate(first.tolist()):
            members[sample.family[row]].append(((tuple(sorted(visited[subject])), sample.role[row]), row))
        description = (
            "between subjects"
            if len(members) == len(first)
            else "between whole families, and among like relatives"
        )
    else:
        blocks = range(size) if sample.task_block is None else sample.task_block.tolist()
        for row, block in enumerate(blocks):
            members[block].append(((int(sample.subject[row]), len(members[block]), places[row]), row))
        description = "within subjects" + ", by task block" * (sample.task_block is not None)
    description += ", within sites" * (sample.site is not None) + ", within folds" * (strata is not None)

    by_type = defaultdict(list)
    for block_members in members.values():
        classes, rows = zip(*sorted(block_members), strict=True)
        by_type[classes].append(rows)
    block_type: list[int] = []
    layout, movable, log_arrangements = [], set(), 0.0
    for number, (classes, blocks_rows) in enumerate(by_type.items()):
        rank, values = (
            np.unique(_codes(classes), return_inverse=True)[1],
            sample.target[np.array(blocks_rows)],
        )
        slots = [np.flatnonzero(rank == each) for each in range(rank.max() + 1)]
        contents = list(zip(*(map(tuple, np.sort(values[:, slot]).tolist()) for slot in slots), strict=True))
        log_arrangements += _log_orders(contents) + sum(
            _log_orders(each) for block in contents for each in block if len(each) > 1
        )
        for slot in slots:
            if np.ptp(values[:, slot]) > 0:
                movable.update(sample.subject[np.array(blocks_rows)[:, slot]].ravel().tolist())
        for rows in blocks_rows:
            layout += [(row, len(block_type), each) for row, each in zip(rows, rank.tolist(), strict=True)]
            block_type.append(number)
    first_row, block, rank = np.array(layout).T
    item = np.argsort(sample.subject[first_row])[sample.subject] if between else np.argsort(first_row)
    share = len(movable) / len(first)
    return Exchangeability(
        item, first_row, block, rank, np.array(block_type), description, share, log_arrangements
    )


def _codes(labels: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def _log_orders(things: Iterable[Hashable]) -> float:
    counts = Counter(things).values()
    return lgamma(sum(counts) + 1) - sum(lgamma(count + 1) for count in counts)


@dataclass(frozen=True)
class PermutedTargets:
    """Freedman and Lane's scheme: what the covariates explain stays in place, and the rest is permuted."""

    exchangeability: Exchangeability
    fixed: np.ndarray
    moving: np.ndarray
    values: np.ndarray | None
    """If set, the sorted values that each permuted target is given in its own order."""
    seed: int

    def __call__(self, permutations: range) -> np.ndarray:
        """(permutation, observation)"""
        targets = self.fixed + self.moving[self.exchangeability.sources(self.seed, permutations)]
        if self.values is not None:
            order = np.argsort(targets, axis=1, kind="stable")
            tied = np.diff(np.take_along_axis(targets, order, axis=1), prepend=np.nan) == 0
            first = np.maximum.accumulate(np.where(tied, 0, np.arange(order.shape[1])), axis=1)
            np.put_along_axis(targets, order, self.values[first], axis=1)
        return targets


def permuted_targets(
    sample: Sample, seed: int, strata: np.ndarray | None = None, keep_values: bool = False
) -> PermutedTargets:
    """With `keep_values`, permuted targets hold only the real one's values, as groups or a transform need."""
    scheme = exchangeability(sample, strata)
    if not scheme.movable_share:
        cause = "site" if sample.site is not None else "fold" if strata is not None else "kind of family"
        raise InputError(
            f"No permutation can change {sample.name!r}: it is permuted {scheme.description}, "
            f"and is constant within each {cause}. Its effect cannot be told from that of the {cause}."
        )
    within = len(scheme.first_row) > sample.subject.max() + 1
    if within and scheme.movable_share < MIN_VARYING_SHARE:
        varying = sample.subject_ids[
            sample.target != sample.target[np.unique(sample.subject, return_index=True)[1]][sample.subject]
        ]
        raise InputError(
            f"{sample.name!r} varies within {some(np.unique(varying))}, so it would be permuted within "
            f"subjects, where only {scheme.movable_share:.0%} of them can move. Keep one visit per subject "
            "with `where`, or give each subject one value."
        )
    if sample.covariates is None:
        return PermutedTargets(scheme, np.zeros(len(sample.rows)), sample.target, None, seed)
    # Rows that move as one item must share their residual, so they share their mean covariates.
    sums = np.zeros((len(scheme.first_row), sample.covariates.shape[1]))
    np.add.at(sums, scheme.item, sample.covariates)
    covariates = (sums / np.bincount(scheme.item)[:, None])[scheme.item]
    target = sample.target
    if keep_values and not sample.classes:
        # Only the order will be kept. A linear fit on a skewed scale would lose the covariates' part.
        target = fit_transform("rank", target[None], np.ones(len(target), bool))[0]
    nuisance = make_nuisance(len(sample.rows), sample.subject if within else sample.site, covariates)
    moving = adjusted(target, nuisance)[scheme.first_row][scheme.item]
    fixed = (target - moving)[scheme.first_row][scheme.item]
    return PermutedTargets(scheme, fixed, moving, np.sort(sample.target) if keep_values else None, seed)
