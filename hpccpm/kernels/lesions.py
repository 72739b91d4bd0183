"""Predictions with sets of edges removed, or kept alone, from one selection.

At a fixed p-value each edge is selected on its own, and strengths add over edges. So a lesioned
network's strength is the whole one's less the lesion's, and nothing need be selected again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import kernel
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.moments import FoldScaling
from hpccpm.kernels.regression import Regression, load_target, predict_fold
from hpccpm.kernels.selection import Selection
from hpccpm.kernels.strengths import fold_strength, gather_network


class Lesions(NamedTuple):
    group: np.ndarray
    """(grouping, node). Every lesion is made in every grouping."""
    ends: np.ndarray
    """(lesion, 2) the two groups that its edges join; -1 in second place stands for any node"""
    first_node: np.ndarray
    """(edge)"""
    second_node: np.ndarray
    keep: bool
    """Whether a lesion's edges are the only ones used, rather than the ones left out."""

    @property
    def variants(self) -> int:
        """The intact connectome, then each grouping's lesions."""
        return 1 + len(self.group) * len(self.ends)

    def usable(self) -> Iterator[np.ndarray]:
        """Each variant's (edge) mask."""
        every = np.arange(len(self.first_node))
        yield every >= 0
        for grouping in range(len(self.group)):
            groups = _end_groups(self, grouping, every)
            yield from (_inside(groups, ends, False) == self.keep for ends in self.ends)


@kernel
def _end_groups(lesions: Lesions, grouping: int, edges: np.ndarray) -> np.ndarray:
    groups, group = np.empty((2, len(edges)), np.int32), lesions.group[grouping]
    for i, edge in enumerate(edges):
        groups[0, i], groups[1, i] = group[lesions.first_node[edge]], group[lesions.second_node[edge]]
    return groups


@kernel
def _inside(groups: np.ndarray, ends: np.ndarray, everything: bool) -> np.ndarray:
    inside, one, other = np.empty(groups.shape[1], np.bool_), ends[0], ends[1]
    for i in range(len(inside)):
        a, b = groups[0, i], groups[1, i]
        joins = ((a == one) & ((b == other) | (other < 0))) | ((b == one) & ((a == other) | (other < 0)))
        inside[i] = joins | everything
    return inside


@kernel
def predict_lesioned(
    edges: Edges,
    scaling: FoldScaling,
    selection: Selection,
    regression: Regression,
    targets: np.ndarray,
    predictions: np.ndarray,
    sizes: np.ndarray,
    lesions: Lesions,
) -> None:
    """As `regression.predict`, where the variants are the intact connectome and then each lesion."""
    folds, observations = sizes.shape[2], targets.shape[1]
    intact = np.empty((folds, 2, observations))
    for target in range(len(targets)):
        load_target(regression, targets[target])
        start, middle, stop = selection.starts[2 * target :][:3]
        edge = selection.edge[start:stop]
        groups = np.zeros((2, len(edge)), np.int32)
        for variant in range(predictions.shape[1]):
            grouping, lesion = divmod(variant - 1, len(lesions.ends))
            if lesion == 0 and variant:
                groups = _end_groups(lesions, grouping, edge)
            inside = _inside(groups, lesions.ends[lesion], variant == 0)
            first = start + np.flatnonzero(inside[: middle - start])
            second = middle + np.flatnonzero(inside[middle - start :])
            positive = gather_network(edges, scaling, selection.edge[first], selection.folds[first])
            negative = gather_network(edges, scaling, selection.edge[second], selection.folds[second])
            for fold in range(folds):
                size = sizes[target, variant, fold]
                size[0] = fold_strength(edges, scaling, positive, fold, regression.variables[0])
                size[1] = fold_strength(edges, scaling, negative, fold, regression.variables[1])
                for sign in range(2):
                    strength, whole = regression.variables[sign], intact[fold, sign]
                    if not variant:
                        for i in range(observations):
                            whole[i] = strength[i]
                    elif not lesions.keep:
                        size[sign] = sizes[target, 0, fold, sign] - size[sign]
                        for i in range(observations):
                            strength[i] = whole[i] - strength[i]
                predict_fold(regression, fold, size, predictions[target, variant])
