"""A block of targets, prepared for correlating with every edge in every training fold.

With x an edge's whole-sample residual, y the target's, and u the error of each row's y under the
regression that was not trained on it, a training fold's cross-product is

    x . y  -  (x . u over the fold's held-out rows).
"""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import aligned_zeros, kernel
from hpccpm.kernels.moments import FRAGILE, Moments, empty_moments, regress_within_folds, residualise
from hpccpm.kernels.splits import Split


class Targets(NamedTuple):
    """Each is scaled to a whole-sample norm of 1."""

    residual: np.ndarray
    """(target, position)"""
    error: np.ndarray
    """(target, position) u above; the residual itself for rows that are never held out"""
    slope: np.ndarray
    """(target, term, fold)"""
    norm: np.ndarray
    """(target, fold) of the training residuals. Infinite, so that nothing is selected, if zero or fragile."""
    fragile: np.ndarray
    """(target, fold) where nearly all the variance is held out, so that the identity is inexact"""
    scale: np.ndarray
    """(target, 1) the norm that was divided out"""


def prepare_targets(targets: np.ndarray, split: Split) -> Targets:
    """`targets` is (target, observation)."""
    moments = empty_moments(len(targets), split)
    moments.residual[:] = targets[:, split.order]
    residual, error = moments.residual, aligned_zeros(moments.residual.shape)
    slope = np.empty((len(targets), *moments.slope.shape))
    _regress(split, moments, error, slope)
    total = moments.total_squares[:, None]
    fragile = moments.squares < FRAGILE * total
    scale = np.sqrt(np.where(total > 0, total, 1))
    norm = np.sqrt(np.where(fragile | (total == 0), np.inf, moments.squares))
    for array in residual, error, slope.reshape(len(targets), -1), norm:
        array /= scale
    return Targets(residual, error, slope, norm, fragile, scale)


@kernel
def _regress(split: Split, moments: Moments, error: np.ndarray, slope: np.ndarray) -> None:
    for target in range(len(error)):
        residualise(split, moments, target)
        regress_within_folds(split, moments, target)
        for term in range(len(split.basis)):
            for fold in range(len(split.labels)):
                slope[target, term, fold] = moments.slope[term, fold]
        for i, row in enumerate(split.order):
            error[target, i] = moments.residual[target, i]
            if split.fold[row] >= 0:
                for term in range(len(split.basis)):
                    error[target, i] -= split.basis[term, i] * moments.slope[term, split.fold[row]]
