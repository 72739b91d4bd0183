"""What every training fold knows of one edge or target, from whole-sample sums less held-out sums."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import aligned_zeros, inline_kernel, inner_kernel, kernel
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.splits import UNUSED, Split, dot, training_sums

FRAGILE = 1e-6
"""A training fold with less than this share of the sum of squares has lost digits to the subtraction."""
CONSTANT = 1e-20
"""A variable with less than this share of its sum of squares left is explained by the basis."""


class Moments(NamedTuple):
    """Several variables' regressions on a split's basis."""

    residual: np.ndarray
    """(variable, position) after the whole-sample regression"""
    projection: np.ndarray
    """(term, fold) of the latest variable's `residual` on the basis, over the training rows"""
    slope: np.ndarray
    """(term, fold) each training fold's regression of the latest variable's `residual`"""
    squares: np.ndarray
    """(variable, fold) each training fold's residual sum of squares"""
    shift: np.ndarray
    """(variable, fold) from a missing value's placeholder to the training mean"""
    total_squares: np.ndarray
    """(variable)"""
    scratch: np.ndarray


def empty_moments(count: int, split: Split) -> Moments:
    (terms, positions), folds = split.basis.shape, len(split.labels)
    shapes = [(count, positions), (terms, folds), (terms, folds), (count, folds), (count, folds), (count,)]
    return Moments._make(map(aligned_zeros, [*shapes, (4, positions)]))


@inline_kernel
def _subtract(values: np.ndarray, term: np.ndarray, weight: float, constant: float) -> float:
    squares = 0.0
    for i in range(len(values)):
        values[i] -= constant + weight * term[i]
        squares += values[i] ** 2
    return squares


@inner_kernel
def residualise(split: Split, moments: Moments, slot: int) -> None:
    """Regress the basis out of `moments.residual[slot]`, and sum it over each training fold."""
    residual, pivot = moments.residual[slot], moments.residual[slot, 0]
    before = offset = 0.0
    for i in range(len(residual)):
        before, offset = before + (residual[i] - pivot) ** 2, offset + (residual[i] - pivot)
    total = _subtract(residual, split.basis[0], offset * split.basis[0, 0], pivot)
    for term in range(1, len(split.basis)):
        total = _subtract(residual, split.basis[term], dot(split.basis[term], residual), 0.0)
    if total <= CONSTANT * before:
        total = 0.0
        for i in range(len(residual)):
            residual[i] = 0.0
    moments.total_squares[slot] = total
    training_sums(split, residual, residual, total, moments.squares[slot])
    for index in range(len(split.basis)):
        training_sums(split, residual, split.basis[index], 0.0, moments.projection[index])


@inner_kernel
def regress_within_folds(split: Split, moments: Moments, slot: int) -> None:
    projection, squares = moments.projection, moments.squares[slot]
    for term in range(len(projection)):
        slope = moments.slope[term]
        for fold in range(len(squares)):
            slope[fold] = 0.0
        for other in range(len(projection)):
            for fold in range(len(squares)):
                slope[fold] += split.inverse[term, other, fold] * projection[other, fold]
        for fold in range(len(squares)):
            squares[fold] -= slope[fold] * projection[term, fold]


@inner_kernel
def _training_mean_shifts(split: Split, missing: np.ndarray, moments: Moments, slot: int) -> None:
    """Runs while `moments.residual[slot]` still holds the values less their placeholder."""
    shift, observed = moments.shift[slot], moments.squares[slot]
    intercept = split.basis[0]
    training_sums(split, moments.residual[slot], intercept, dot(moments.residual[slot], intercept), shift)
    absent = 0
    for fold in range(len(shift)):
        observed[fold] = split.training_size[fold]
    for row in missing:
        absent += split.fold[row] != UNUSED
        if split.fold[row] >= 0:
            observed[split.fold[row]] += 1
    for fold in range(len(shift)):
        count = observed[fold] - absent
        shift[fold] = shift[fold] / (intercept[0] * count) if count > 0 else 0.0


@inner_kernel
def _impute(split: Split, missing: np.ndarray, moments: Moments, slot: int) -> None:
    """Move each missing training value from its placeholder to the fold's mean."""
    shift, squares = moments.shift[slot], moments.squares[slot]
    for row in missing:
        own = split.fold[row]
        if own == UNUSED:
            continue
        value = moments.residual[slot, split.position[row]]
        for fold in range(len(shift)):
            squares[fold] += (fold != own) * shift[fold] * (2 * value + shift[fold])
        for term in range(len(split.basis)):
            projection, weight = moments.projection[term], split.basis[term, split.position[row]]
            for fold in range(len(shift)):
                projection[fold] += (fold != own) * shift[fold] * weight


@inner_kernel
def _refit_squares(
    split: Split, values: np.ndarray, missing: np.ndarray, fold: int, scratch: np.ndarray
) -> float:
    """A fold's residual sum of squares from its training rows alone."""
    training, observed, centred, residual = scratch[0], scratch[1], scratch[2], scratch[3]
    for i, row in enumerate(split.order):
        training[i] = observed[i] = split.fold[row] != fold
        centred[i] = values[row]
    for row in missing:
        if split.fold[row] != UNUSED:
            observed[split.position[row]] = 0.0
    mean = dot(centred, observed) / max(dot(observed, observed), 1.0)
    for i in range(len(centred)):
        centred[i] = residual[i] = (centred[i] - mean) * observed[i]
    for other in range(len(split.basis)):
        projection = dot(split.basis[other], centred)
        for term in range(len(split.basis)):
            for i in range(len(centred)):
                residual[i] -= (
                    training[i] * split.basis[term, i] * split.inverse[term, other, fold] * projection
                )
    squares = dot(residual, residual)
    return squares if squares > CONSTANT * dot(centred, centred) else 0.0


@inner_kernel
def edge_moments(edges: Edges, edge: int, split: Split, moments: Moments, slot: int) -> None:
    """Fill `slot` for one edge, with missing values taking each training fold's mean."""
    values, residual, order = edges.values[edge], moments.residual[slot], split.order
    missing = edges.missing_rows[edges.missing_starts[edge] : edges.missing_starts[edge + 1]]
    placeholder = np.float64(values[missing[0]]) if len(missing) else 0.0
    for i in range(len(order)):
        residual[i] = values[np.uint64(order[i])] - placeholder
    if len(missing):
        _training_mean_shifts(split, missing, moments, slot)
    residualise(split, moments, slot)
    if len(missing):
        _impute(split, missing, moments, slot)
    regress_within_folds(split, moments, slot)
    squares, least = moments.squares[slot], FRAGILE * moments.total_squares[slot]
    fragile = 0
    for fold in range(len(squares)):
        fragile += squares[fold] < least
    for fold in range(len(squares) if fragile else 0):
        if squares[fold] < least:
            squares[fold] = _refit_squares(split, values, missing, fold, moments.scratch)


class FoldScaling(NamedTuple):
    """(edge, fold) float32 tables of what training folds learn. One that is not needed has no rows."""

    shift: np.ndarray
    """From a missing value's placeholder to the training mean."""
    weight: np.ndarray
    """One over the training SD, after any covariates of the split."""
    least_weight: np.ndarray
    """(edge) over the folds in which it varies"""


def fold_scaling(edges: Edges, split: Split, standardize: bool) -> FoldScaling:
    shift, weight = (
        np.zeros((len(edges.values) * needed, len(split.labels)), np.float32)
        for needed in (len(edges.missing_rows) > 0, standardize)
    )
    _fill_scaling(edges, split, empty_moments(1, split), shift, weight)
    return FoldScaling(shift, weight, weight.min(axis=1, where=weight > 0, initial=np.inf))


@kernel
def _fill_scaling(
    edges: Edges, split: Split, moments: Moments, shift: np.ndarray, weight: np.ndarray
) -> None:
    for edge in range(len(edges.values)):
        incomplete = edges.missing_starts[edge + 1] > edges.missing_starts[edge]
        if incomplete or len(weight):
            edge_moments(edges, edge, split, moments, np.int64(0))
        for fold in range(len(split.labels) if incomplete else 0):
            shift[edge, fold] = moments.shift[0, fold]
        for fold in range(len(split.labels) if len(weight) else 0):
            variance = moments.squares[0, fold] / np.int32(split.training_size[fold] - 1)
            weight[edge, fold] = 1 / np.sqrt(variance) if variance else 0
