"""Sparse logistic regression with automatic relevance determination (Yamashita et al., 2008).

`values` is (feature, observation), with NaN where one is missing. `confounds` is (confound, observation),
and over the training observations its rows are orthonormal and sum to zero.
"""

from typing import Literal, NamedTuple

import numpy as np

from hpccpm.kernels.compilation import kernel, summing_kernel
from hpccpm.kernels.slr_large import iterate_until
from hpccpm.kernels.slr_small import iterate_laplace, iterate_variational
from hpccpm.kernels.slr_steps import FEATURE, WEIGHT, start

Method = Literal["variational", "laplace"]

ITERATIONS = 1000
FEW_FEATURES = 128
"""Up to here, compiled loops beat BLAS."""


class Model(NamedTuple):
    """logit = bias + sum of weight * (value - mean - loadings . confounds) / scale, over `features`."""

    features: np.ndarray
    weights: np.ndarray
    bias: float
    means: np.ndarray
    scales: np.ndarray
    loadings: np.ndarray


@summing_kernel
def _prepare(
    values: np.ndarray, features: np.ndarray, train: np.ndarray, confounds: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Fill `x` with the features imputed, centred, rid of confounds and divided by their largest size.

    Returns a row per feature: mean, scale, loadings. A constant becomes zeros, which are pruned at once.
    """
    count = len(train)
    basis, constants = np.empty((len(confounds), count)), np.empty((len(features), 2 + len(confounds)))
    for k in range(len(confounds)):
        for n in range(count):
            basis[k, n] = confounds[k, train[n]]
    for j in range(len(features)):
        source, row = values[features[j]], x[j]
        for n in range(count):
            row[n] = source[np.uintp(train[n])]
        summed, present, magnitude = 0.0, 0.0, 0.0
        for n in range(count):
            value = row[n] if row[n] == row[n] else 0.0
            summed, present, magnitude = summed + value, present + (row[n] == row[n]), magnitude + abs(value)
        mean = summed / max(present, 1.0)
        for n in range(count):
            row[n] = row[n] - mean if row[n] == row[n] else 0.0
        for k in range(len(confounds)):
            loading = 0.0
            for n in range(count):
                loading += basis[k, n] * row[n]
            for n in range(count):
                row[n] -= loading * basis[k, n]
            constants[j, 2 + k] = loading
        scale = 0.0
        for n in range(count):
            scale = max(scale, abs(row[n]))
        scale = scale if scale > 1e-12 * magnitude / count else np.inf
        for n in range(count):
            row[n] /= scale
        constants[j, 0], constants[j, 1] = mean, scale
    return constants


@kernel
def _add_logits(
    values: np.ndarray,
    features: np.ndarray,
    test: np.ndarray,
    confounds: np.ndarray,
    constants: np.ndarray,
    state: np.ndarray,
    size: int,
    out: np.ndarray,
) -> None:
    for survivor in range(size):
        j = int(state[FEATURE, survivor])
        for i in range(len(test)):
            value = 1.0
            if j < len(features):
                value = values[features[j], test[i]] - constants[j, 0]
                value = value if value == value else 0.0
                for k in range(len(confounds)):
                    value -= constants[j, 2 + k] * confounds[k, test[i]]
                value /= constants[j, 1]
            out[i] += state[WEIGHT, survivor] * value


def fit(
    values: np.ndarray,
    features: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    confounds: np.ndarray,
    method: Method,
    iterations: int = ITERATIONS,
) -> tuple[Model, np.ndarray]:
    """The model of `labels` (0.0 or 1.0) fitted to the `train` observations, and the logits of `test`."""
    size, left, labels = len(features) + 1, iterations, labels[train]
    x, state, curvature = start(size, len(train))
    constants = _prepare(values, features, train, confounds, x)
    if size > FEW_FEATURES:
        size, left = iterate_until(FEW_FEATURES, x, labels, state, curvature, size, left, method == "laplace")
    if left:
        iterate = iterate_laplace if method == "laplace" else iterate_variational
        size = iterate(x, labels, state, curvature, size, left)
    logits = np.zeros(len(test))
    _add_logits(values, features, test, confounds, constants, state, size, logits)
    weights = np.zeros(len(features) + 1)
    weights[state[FEATURE, :size].astype(np.intp)] = state[WEIGHT, :size]
    kept = np.flatnonzero(weights[:-1])
    means, scales, loadings = constants[kept, 0], constants[kept, 1], constants[kept, 2:]
    return Model(features[kept], weights[kept], float(weights[-1]), means, scales, loadings), logits


@kernel
def _predict_each(
    values: np.ndarray,
    sets: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    confounds: np.ndarray,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray]:
    logits, kept = np.zeros((len(sets), len(test))), np.zeros(len(sets))
    known = np.empty(len(train))
    for i in range(len(sets)):
        for n in range(len(train)):
            known[n] = labels[i, train[n]]
        size = sets.shape[1] + 1
        x, state, curvature = start(size, len(train))
        constants = _prepare(values, sets[i], train, confounds, x)
        size = iterate_variational(x, known, state, curvature, size, iterations)
        _add_logits(values, sets[i], test, confounds, constants, state, size, logits[i])
        for j in range(size):
            kept[i] += state[FEATURE, j] < sets.shape[1]
    return logits, kept


def predict_each(
    values: np.ndarray,
    sets: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    confounds: np.ndarray,
    method: Method,
) -> tuple[np.ndarray, np.ndarray]:
    """One fit per row of `sets` (features) and of `labels`: its logits, and how many features it kept."""
    if method == "variational" and sets.shape[1] < FEW_FEATURES:
        return _predict_each(values, sets, labels, train, test, confounds, ITERATIONS)
    fits = [
        fit(values, *problem, train, test, confounds, method) for problem in zip(sets, labels, strict=True)
    ]
    return np.array([logits for _, logits in fits]), np.array([len(model.features) for model, _ in fits])
