"""Connected components among the edges that many folds select."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import kernel

HEIGHTS = 10
"""Threshold-free cluster enhancement (TFCE) sums sqrt(extent) x height^2 x step over heights 0.1, ..., 1."""


class Graph(NamedTuple):
    first: np.ndarray
    """(edge) one node of each"""
    second: np.ndarray
    nodes: int


class Tally(NamedTuple):
    """The edges that any fold selects, once each, network after network."""

    starts: np.ndarray
    edge: np.ndarray
    votes: np.ndarray
    """(entry) the folds that select it, over all repeats"""


@kernel
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def _components(
    graph: Graph, edge: np.ndarray, count: np.ndarray, least: int, root: np.ndarray, extent: np.ndarray
) -> None:
    """Give each entry counted at least `least` times a node that names its component, and its size."""
    parent, size = np.arange(graph.nodes), np.zeros(graph.nodes, np.int64)
    for entry in range(len(edge)):
        if count[entry] >= least:
            parent[_root(parent, graph.first[edge[entry]])] = _root(parent, graph.second[edge[entry]])
    for entry in range(len(edge)):
        root[entry] = -1
        if count[entry] >= least:
            root[entry] = _root(parent, graph.first[edge[entry]])
            size[root[entry]] += 1
    for entry in range(len(edge)):
        extent[entry] = size[root[entry]] if root[entry] >= 0 else 0


@kernel
def measure_components(
    graph: Graph, counts: Tally, folds: int, least: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's component (or -1) and its extent in edges, at `least` of `folds`; and its TFCE score."""
    root, extent = np.empty(len(counts.edge), np.int64), np.empty(len(counts.edge), np.int64)
    enhanced = np.zeros(len(counts.edge))
    for network in range(len(counts.starts) - 1):
        own = slice(counts.starts[network], counts.starts[network + 1])
        edge, count, sizes, score = counts.edge[own], counts.votes[own], extent[own], enhanced[own]
        for step in range(1, HEIGHTS + 1):
            _components(graph, edge, count, -(-step * folds // HEIGHTS), root[own], sizes)
            for entry in range(len(edge)):
                score[entry] += np.sqrt(sizes[entry]) * step**2 / HEIGHTS**3
        _components(graph, edge, count, least, root[own], sizes)
    return root, extent, enhanced


def largest(counts: Tally, values: np.ndarray) -> np.ndarray:
    """Each network's greatest of some (entry) values that are never negative, or 0 if it has no edge."""
    greatest = np.maximum.reduceat(np.append(values, 0), counts.starts[:-1])
    return np.where(np.diff(counts.starts) > 0, greatest, 0)
