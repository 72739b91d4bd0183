"""A two-way analysis of variance in which one factor has two levels, or is a number.

The model is a straight line for each level of the other factor. Each Type III sum of squares is then a
contrast among those lines' independent slopes, or among their heights.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from hpccpm.kernels.scoring import FLAT


class Anova(NamedTuple):
    """The terms are `x`, `level`, and their interaction. With one level, the last two are NaN."""

    f: np.ndarray
    """(..., term)"""
    freedom: np.ndarray
    """(term)"""
    residual_freedom: int
    slope: np.ndarray
    """(..., level)"""
    residual_sd: np.ndarray
    """(...)"""

    @property
    def p(self) -> np.ndarray:
        return fdtrc(self.freedom, self.residual_freedom, self.f)


def two_way_anova(values: np.ndarray, x: np.ndarray, level: np.ndarray) -> Anova:
    """`values` and `x` broadcast to (..., observation). `x` varies within each of the levels 0, 1, ...

    Levels are compared where `x` is 0, so two groups are coded -1/2 and 1/2, and a number is centred.
    """
    size = np.bincount(level)
    member = np.eye(len(size))[level]
    x_mean, mean = x @ member / size, values @ member / size
    x, values = x - x_mean[..., level], values - mean[..., level]
    spread = x**2 @ member
    slope = (x * values) @ member / spread
    residual_freedom, total = len(level) - 2 * len(size), (values**2).sum(axis=-1)
    variance = np.maximum(total - (slope**2 * spread).sum(axis=-1), FLAT * total) / residual_freedom
    squares = [
        slope.sum(axis=-1) ** 2 / (1 / spread).sum(axis=-1),
        _disagreement(mean - slope * x_mean, 1 / (1 / size + x_mean**2 / spread)),
        _disagreement(slope, spread),
    ]
    freedom = np.array([1, len(size) - 1, len(size) - 1])
    f = np.stack(squares, axis=-1) / np.where(variance > 0, variance, np.inf)[..., None]
    return Anova(f / np.where(freedom, freedom, np.nan), freedom, residual_freedom, slope, np.sqrt(variance))


def _disagreement(estimates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centre = (estimates * weights).sum(axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)
    return (weights * (estimates - centre) ** 2).sum(axis=-1)
