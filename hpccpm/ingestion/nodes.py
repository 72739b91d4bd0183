"""Lining up each file's nodes with the other files' and with the atlas."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from hpccpm.cohort.edges import edge_matrix, upper_triangle
from hpccpm.errors import InputError, some

LEAST_OVERLAP = 0.8
"""Below this share of labels in common, two lists of nodes are taken to be different atlases."""


@dataclass(frozen=True)
class NodeSet:
    count: int
    labels: tuple[str, ...] | None = None
    hashed: bool = False
    """The labels are an atlas's own values, so that one may be absent without the rest shifting."""

    @property
    def is_named(self) -> bool:
        return self.labels is not None and (self.hashed or counting_prefix(self.labels) is None)


@lru_cache(maxsize=2**15)
def label_key(label: str) -> str:
    return re.sub(r"^0+(?=\d+$)|(?<=\d)\.0$", "", label.strip().casefold())


@lru_cache(maxsize=2**15)
def _split_number(label: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*?)(\d{1,9})", label_key(label))
    return (found[1], int(found[2])) if found else (label, -1)


def counting_prefix(labels: Sequence[str]) -> str | None:
    """The common prefix of labels that merely count from 0 or 1, or None if they say more."""
    prefixes, numbers = zip(*map(_split_number, labels), strict=True)
    counts = numbers[0] in (0, 1) and numbers == tuple(range(numbers[0], numbers[0] + len(numbers)))
    return prefixes[0] if counts and len(set(prefixes)) == 1 else None


def _positions(labels: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """Where each wanted label is, or -1."""
    places = {label_key(label): position for position, label in enumerate(labels)}
    return np.array([places.get(label_key(label), -1) for label in wanted])


def _overlap(positions: np.ndarray, count: int) -> float:
    shared = (positions >= 0).sum()
    return float(shared / (len(positions) + count - shared))


def _disagreement(nodes: NodeSet, usual: NodeSet) -> str | None:
    if nodes.count != usual.count and not (nodes.is_named and usual.labels):
        return f"it has {nodes.count} nodes, but most files have {usual.count}"
    if not (nodes.labels and usual.labels) or not (nodes.is_named or usual.is_named):
        return None
    positions = _positions(nodes.labels, usual.labels)
    extra = [nodes.labels[at] for at in np.setdiff1d(np.arange(nodes.count), positions)]
    if _overlap(positions, nodes.count) < LEAST_OVERLAP or (extra and not nodes.hashed):
        detail = f", and the others lack its {some(extra, 3)}" if extra else ""
        return f"its {nodes.count} node labels differ from the {usual.count} of most files{detail}"
    return None


def find_disagreements(counts: Counter[NodeSet], atlas_nodes: int | None) -> dict[NodeSet, str]:
    """Why each set of nodes that cannot be lined up with the usual one cannot."""
    usual = _usual(counts, atlas_nodes)
    return {nodes: problem for nodes in counts if (problem := _disagreement(nodes, usual))}


def _usual(counts: Counter[NodeSet], atlas_nodes: int | None) -> NodeSet:
    sizes: Counter[int] = Counter()
    for nodes, files in counts.items():
        sizes[nodes.count] += files
    return max(
        counts,
        key=lambda nodes: (
            nodes.count == atlas_nodes,
            sizes[nodes.count],
            nodes.count,
            bool(nodes.labels),
            counts[nodes],
        ),
    )


def line_up(
    counts: Counter[NodeSet], atlas: pd.DataFrame | None, note: Callable[[str], None], strict: bool = False
) -> tuple[pd.DataFrame, dict[NodeSet, np.ndarray]]:
    """The cohort's node table, and where in each set of nodes its rows are (-1 for nowhere).

    With `strict`, names that the atlas does not share are refused, rather than matched by position.
    """
    usual = _usual(counts, None if atlas is None else len(atlas))
    labels = list(usual.labels or map(str, range(1, usual.count + 1)))
    named = [nodes for nodes in counts if nodes.labels and (nodes.is_named or usual.is_named)]
    for nodes in named:
        assert nodes.labels
        labels += [
            label for label, at in zip(nodes.labels, _positions(labels, nodes.labels), strict=True) if at < 0
        ]
    if len(named) > 1 or (named and len(counts) > 1):
        if len({_split_number(label)[0] for label in labels}) == 1:
            labels.sort(key=_split_number)
        if any(nodes.labels is None for nodes in counts) and len({nodes.labels for nodes in named}) > 1:
            raise InputError(
                "Some files order their labels differently, and others have none. Label them all."
            )
        differing = sum(counts[nodes] for nodes in named if nodes.labels != tuple(labels))
        if differing:
            note(f"{differing} files lack some nodes or order them differently, and were matched by label.")
    in_files = {
        nodes: _positions(nodes.labels or (), labels) if nodes in named else np.arange(len(labels))
        for nodes in counts
    }
    if atlas is None:
        return pd.DataFrame({"label": labels}), in_files
    whole = NodeSet(len(labels), tuple(labels) if usual.labels else None, usual.hashed)
    table, in_labels = _match_atlas(whole, atlas, note, strict)
    return table, {nodes: np.where(in_labels < 0, -1, at[in_labels]) for nodes, at in in_files.items()}


def _match_atlas(
    nodes: NodeSet, atlas: pd.DataFrame, note: Callable[[str], None], strict: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    if nodes.labels:
        columns = [atlas[name].astype(str).tolist() for name in ("label", "value") if name in atlas]
        positions = max(
            (_positions(nodes.labels, column) for column in columns), key=lambda at: (at >= 0).sum()
        )
        overlap = _overlap(positions, nodes.count)
        if overlap == 1:
            return atlas, positions
        if nodes.is_named and overlap >= LEAST_OVERLAP and (nodes.hashed or nodes.count != len(atlas)):
            if absent := atlas["label"][positions < 0].tolist():
                note(f"No file has the atlas's nodes {some(absent)}, so they are missing in everyone.")
            if extra := [nodes.labels[at] for at in np.setdiff1d(np.arange(nodes.count), positions)]:
                note(f"The files' nodes {some(extra)} are not in the atlas, and were left out.")
            return atlas, positions
        atlas_is_named = counting_prefix(columns[0]) is None
        if nodes.is_named and nodes.count == len(atlas):
            if overlap or (strict and atlas_is_named):
                unknown = [nodes.labels[at] for at in np.setdiff1d(np.arange(nodes.count), positions)]
                owner = "store" if strict else "atlas"
                raise InputError(
                    f"The files' nodes {some(unknown)} are not in the {owner}. Make the labels agree."
                )
            note(
                f"The files' labels ({some(nodes.labels, 2)}) are not the atlas's ({some(columns[0], 2)}), "
                "so nodes were matched by position."
            )
            atlas = atlas if atlas_is_named or strict else atlas.assign(label=nodes.labels)
    if nodes.count != len(atlas):
        owner = "store" if strict else "atlas"
        raise InputError(f"The files have {nodes.count} nodes, but the {owner} has {len(atlas)}.")
    return atlas, np.arange(len(atlas))


def rearrange(edges: np.ndarray, count: int, positions: np.ndarray) -> np.ndarray:
    if np.array_equal(positions, np.arange(count)):
        return edges
    padded = np.pad(edge_matrix(edges), (0, 1), constant_values=np.nan)
    return upper_triangle(padded[np.ix_(positions, positions)])
