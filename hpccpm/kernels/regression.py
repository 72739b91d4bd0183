"""The linear models from network strengths to the target, fitted on each training fold."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import aligned_zeros, inline_kernel, inner_kernel, kernel
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.moments import FoldScaling
from hpccpm.kernels.selection import Selection
from hpccpm.kernels.splits import UNUSED, Split
from hpccpm.kernels.strengths import fold_strength, gather_network

MODELS = ("positive", "negative", "combined")
COVARIATE_MODELS = ("covariates", "full")
COLLINEAR = 1e-12


class Regression(NamedTuple):
    """A split's models, and room for fitting them. A *variable* is either strength, or the target."""

    split: Split
    """Its basis holds the covariates of the COVARIATE_MODELS, which follow the MODELS in a prediction."""
    basis: np.ndarray
    """(term, observation)"""
    residual_edges: bool
    """Whether MODELS see strengths with the covariates regressed out."""
    variables: np.ndarray
    """(variable, observation)"""
    held_out: np.ndarray
    """(variable, held-out row)"""
    projection: np.ndarray
    """(variable, term)"""
    slope: np.ndarray


def make_regression(split: Split, residual_edges: bool = False) -> Regression:
    basis = np.ascontiguousarray(split.basis[:, split.position])
    variables, held_out = aligned_zeros((3, len(split.fold))), np.empty((3, split.held_out_starts[1]))
    return Regression(split, basis, residual_edges, variables, held_out, *np.empty((2, 3, len(basis))))


@inner_kernel
def solve_pair(aa: float, bb: float, ab: float, ay: float, by: float) -> tuple[float, float]:
    """Least-squares slopes of y on a and b, from their cross-products. A zero `aa` or `bb` drops that one."""
    determinant = aa * bb - ab * ab
    if determinant > COLLINEAR * aa * bb and aa > 0 and bb > 0:
        return (ay * bb - by * ab) / determinant, (by * aa - ay * ab) / determinant
    if aa > 0 and bb > 0:
        return ay / (aa + bb), by / (aa + bb)
    return (ay / aa if aa > 0 else 0.0), (by / bb if bb > 0 else 0.0)


@inline_kernel
def _hide_held_out(regression: Regression, fold: int) -> int:
    """Give rows outside the training fold the values of one row inside it, the pivot, and return that row.

    They then add nothing to sums of differences from the pivot, not even rounding error.
    """
    split, pivot = regression.split, 0
    while split.fold[pivot] == fold or split.fold[pivot] == UNUSED:
        pivot += 1
    rows = split.held_out[split.held_out_starts[fold] : split.held_out_starts[fold + 1]]
    for variable, values in enumerate(regression.variables):
        for j, row in enumerate(rows):
            regression.held_out[variable, j] = values[row]
            values[row] = values[pivot]
        for row in split.unused:
            values[row] = values[pivot]
    return pivot


@inner_kernel
def _regress_on_covariates(regression: Regression, fold: int, pivot: int) -> None:
    first, second, target = regression.variables[0], regression.variables[1], regression.variables[2]
    a0, b0, y0, projection = first[pivot], second[pivot], target[pivot], regression.projection
    for term in range(len(regression.basis)):
        basis, a, b, y = regression.basis[term], 0.0, 0.0, 0.0
        for i in range(len(basis)):
            a, b, y = (
                a + (first[i] - a0) * basis[i],
                b + (second[i] - b0) * basis[i],
                y + (target[i] - y0) * basis[i],
            )
        projection[0, term], projection[1, term], projection[2, term] = a, b, y
    for variable in range(len(projection)):
        for term in range(len(regression.basis)):
            total = 0.0
            for other in range(len(regression.basis)):
                total += regression.split.inverse[term, other, fold] * regression.projection[variable, other]
            regression.slope[variable, term] = total


@inner_kernel
def _explained(regression: Regression, first: int, second: int) -> float:
    total = 0.0
    for term in range(len(regression.basis)):
        total += regression.projection[first, term] * regression.slope[second, term]
    return total


@inner_kernel
def predict_fold(regression: Regression, fold: int, sizes: np.ndarray, out: np.ndarray) -> None:
    """Fit `regression.variables`, whose networks have `sizes` edges, and fill in (model, observation) `out`.

    The strengths are used up; the target is put back.
    """
    split, pivot = regression.split, _hide_held_out(regression, fold)
    first, second, target = regression.variables[0], regression.variables[1], regression.variables[2]
    a0, b0, y0 = first[pivot], second[pivot], target[pivot]
    sa = sb = sy = aa = bb = ab = ay = by = 0.0
    for i in range(len(target)):
        a, b, y = first[i] - a0, second[i] - b0, target[i] - y0
        sa, sb, sy = sa + a, sb + b, sy + y
        aa, bb, ab, ay, by = aa + a * a, bb + b * b, ab + a * b, ay + a * y, by + b * y
    aa, bb = aa * (sizes[0] > 0), bb * (sizes[1] > 0)
    n = split.training_size[fold]
    plain = (aa - sa * sa / n, bb - sb * sb / n, ab - sa * sb / n, ay - sa * sy / n, by - sb * sy / n)
    adjusted = plain
    if len(out) > len(MODELS):
        _regress_on_covariates(regression, fold, pivot)
        left_a, left_b = aa - _explained(regression, 0, 0), bb - _explained(regression, 1, 1)
        adjusted = (
            left_a * (left_a > COLLINEAR * aa),
            left_b * (left_b > COLLINEAR * bb),
            ab - _explained(regression, 0, 1),
            ay - _explained(regression, 0, 2),
            by - _explained(regression, 1, 2),
        )
    aa, bb, ab, ay, by = adjusted if regression.residual_edges else plain
    alone_a, alone_b = (ay / aa if aa > 0 else 0.0), (by / bb if bb > 0 else 0.0)
    both_a, both_b = solve_pair(aa, bb, ab, ay, by)
    full_a, full_b = solve_pair(*adjusted)

    for j, row in enumerate(split.held_out[split.held_out_starts[fold] : split.held_out_starts[fold + 1]]):
        rest_a, rest_b, baseline = regression.held_out[0, j] - a0, regression.held_out[1, j] - b0, y0
        a, b, target[row] = rest_a - sa / n, rest_b - sb / n, regression.held_out[2, j]
        if len(out) > len(MODELS):
            for term in range(len(regression.basis)):
                rest_a -= regression.basis[term, row] * regression.slope[0, term]
                rest_b -= regression.basis[term, row] * regression.slope[1, term]
                baseline += regression.basis[term, row] * regression.slope[2, term]
            out[3, row], out[4, row] = baseline, baseline + full_a * rest_a + full_b * rest_b
            if regression.residual_edges:
                a, b = rest_a, rest_b
        mean = y0 + sy / n
        out[0, row], out[1, row], out[2, row] = (
            mean + alone_a * a,
            mean + alone_b * b,
            mean + both_a * a + both_b * b,
        )


@inner_kernel
def load_target(regression: Regression, target: np.ndarray) -> None:
    for i in range(len(target)):
        regression.variables[2, i] = target[i]


@kernel
def predict(
    edges: Edges,
    scaling: FoldScaling,
    selection: Selection,
    regression: Regression,
    targets: np.ndarray,
    predictions: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Fill in the held-out rows of `predictions`, and the networks' `sizes`.

    `targets` is (target, observation). A *variant* is a pair of networks, such as one threshold's.
    `predictions` is (target, variant, model, observation), and `sizes` (target, variant, fold, sign).
    """
    for target in range(len(targets)):
        load_target(regression, targets[target])
        for variant in range(predictions.shape[1]):
            start, middle, stop = selection.starts[2 * (target * predictions.shape[1] + variant) :][:3]
            positive = gather_network(
                edges, scaling, selection.edge[start:middle], selection.folds[start:middle]
            )
            negative = gather_network(
                edges, scaling, selection.edge[middle:stop], selection.folds[middle:stop]
            )
            for fold in range(sizes.shape[2]):
                size = sizes[target, variant, fold]
                size[0] = fold_strength(edges, scaling, positive, fold, regression.variables[0])
                size[1] = fold_strength(edges, scaling, negative, fold, regression.variables[1])
                predict_fold(regression, fold, size, predictions[target, variant])
