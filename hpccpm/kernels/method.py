"""The choices that define one way of doing CPM, and what it needs to know of the observations."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from hpccpm.kernels.transforms import LearntTransform

Rule = Literal["p", "fdr", "top"]


@dataclass(frozen=True)
class Method:
    thresholds: tuple[float, ...] = (0.01,)
    """In rising order."""
    rule: Rule = "p"
    spearman: bool = False
    standardize: bool = False
    partial_selection: bool = False
    residual_edges: bool = False
    partial_scores: bool = False
    transform: LearntTransform | None = None
    ridge: tuple[float, ...] = ()
    inner_folds: int = 5

    @property
    def candidates(self) -> int:
        """Combinations of threshold and ridge penalty, with the penalty varying fastest."""
        return len(self.thresholds) * max(1, len(self.ridge))

    @property
    def edge_by_edge(self) -> bool:
        """Whether an edge's selection, and its weight in a strength, depend on no other edge."""
        return self.rule == "p" and self.candidates == 1 and not self.ridge

    @property
    def fold_by_fold(self) -> bool:
        """Whether edges or targets differ between folds, so that folds cannot share their sums."""
        return self.spearman or self.transform is not None


class Design(NamedTuple):
    """Arrays over the observations."""

    covariates: np.ndarray | None = None
    site: np.ndarray | None = None
    inner_order: np.ndarray | None = None
    """A random number for each family or subject, from which inner folds are dealt."""
