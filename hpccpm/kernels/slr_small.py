"""Iterations of sparse logistic regression on up to a hundred or so features, with observations in lanes."""

import numpy as np

from hpccpm.kernels.compilation import kernel
from hpccpm.kernels.slr_lanes import WIDTH, load, spread, store, total
from hpccpm.kernels.slr_steps import (
    GAMMA,
    NEWTON_STEPS,
    PRECISION,
    PROPOSED,
    RIGHT,
    WEIGHT,
    aligned_zeros,
    climb,
    laplace_terms,
    project,
    prune,
)

CALM = 3e-5
LONGEST_REUSE = 16


@kernel
def _weighted_products(x: np.ndarray, curvature: np.ndarray, size: int, out: np.ndarray) -> None:
    """out = X diag(curvature) X', two rows by two. An odd size also touches the spare row after it."""
    for j in range(0, size, 2):
        for k in range(0, j + 1, 2):
            s00 = s01 = s10 = s11 = spread(0.0)
            for n in range(0, x.shape[1], WIDTH):
                b = load(curvature, (0, n))
                j0, j1 = b * load(x, (j, n)), b * load(x, (j + 1, n))
                k0, k1 = load(x, (k, n)), load(x, (k + 1, n))
                s00, s01, s10, s11 = s00 + j0 * k0, s01 + j0 * k1, s10 + j1 * k0, s11 + j1 * k1
            out[j, k] = out[k, j] = total(s00)
            out[j, k + 1] = out[k + 1, j] = total(s01)
            out[j + 1, k] = out[k, j + 1] = total(s10)
            out[j + 1, k + 1] = out[k + 1, j + 1] = total(s11)


@kernel
def _solve(
    products: np.ndarray,
    precision: np.ndarray,
    right: np.ndarray,
    size: int,
    matrix: np.ndarray,
    out: np.ndarray,
    gamma: np.ndarray,
) -> None:
    """With S = (products + diag(precision))^-1, found by sweeps: matrix = -S, out = S right, and gamma."""
    for j in range(size):
        for k in range(0, size, WIDTH):
            store(matrix, (j, k), load(products, (j, k)))
        matrix[j, j] += precision[j]
    for j in range(size):
        inverse = 1 / matrix[j, j]
        for i in range(size):
            if i != j:
                factor = matrix[i, j] * inverse
                for k in range(0, size, WIDTH):
                    store(matrix, (i, k), load(matrix, (i, k)) + load(matrix, (j, k)) * -factor)
                matrix[i, j] = factor
        for k in range(0, size, WIDTH):
            store(matrix, (j, k), load(matrix, (j, k)) * inverse)
        matrix[j, j] = -inverse
    for j in range(size):
        value = 0.0
        for k in range(size):
            value -= matrix[j, k] * right[k]
        out[j], gamma[j] = value, 1 + precision[j] * matrix[j, j]


@kernel
def _bound_curvature(
    x: np.ndarray, matrix: np.ndarray, weights: np.ndarray, size: int, curvature: np.ndarray
) -> bool:
    """Row 0 of `curvature` becomes tanh(xi / 2) / (2 xi), where xi^2 = x'(S + ww')x and `matrix` holds -S.

    Says whether they are calm: all but unchanged, and with every xi under 3, so that none drifts of itself.
    """
    for j in range(size):
        for k in range(j):
            matrix[j, k] = 2 * (weights[j] * weights[k] - matrix[j, k])
        matrix[j, j] = weights[j] * weights[j] - matrix[j, j]
    for k in range(size + 1):
        matrix[size, k] = 0.0
    for n in range(0, x.shape[1], 2 * WIDTH):
        m = n + WIDTH
        first = second = spread(0.0)
        for j in range(0, size, 2):
            f0 = s0 = spread(0.0)
            f1, s1 = matrix[j + 1, j + 1] * load(x, (j + 1, n)), matrix[j + 1, j + 1] * load(x, (j + 1, m))
            for k in range(j + 1):
                xf, xs, m0, m1 = load(x, (k, n)), load(x, (k, m)), matrix[j, k], matrix[j + 1, k]
                f0, s0, f1, s1 = f0 + m0 * xf, s0 + m0 * xs, f1 + m1 * xf, s1 + m1 * xs
            first = first + f0 * load(x, (j, n)) + f1 * load(x, (j + 1, n))
            second = second + s0 * load(x, (j, m)) + s1 * load(x, (j + 1, m))
        store(curvature, (1, n), first)
        store(curvature, (1, m), second)
    # p / q is Lambert's fraction for tanh(y) / y at y = xi / 8. Doubling y twice all but ends its error.
    powers = changes = spread(0.0)
    for n in range(0, x.shape[1], WIDTH):
        square = load(curvature, (1, n))
        s = square * (1 / 64)
        p = ((s + 378.0) * s + 17325.0) * s + 135135.0
        q = ((s * 28.0 + 3150.0) * s + 62370.0) * s + 135135.0
        p, q = p * q, q * q + s * p * p
        b = p * q / (q * q + s * 4.0 * p * p) * 0.25
        change = b + load(curvature, (0, n)) * -1.0
        store(curvature, (0, n), b)
        eighth = (square * square) * (square * square)
        powers, changes = powers + eighth * eighth, changes + change * change
    # The sum of xi^16 bounds the largest xi. Beyond 32, tanh is 1.
    if total(powers) > 32.0**16:
        for n in range(x.shape[1]):
            if curvature[1, n] > 32.0**2:
                curvature[0, n] = 0.5 / np.sqrt(curvature[1, n])
    return total(powers) < 3.0**16 and total(changes) < CALM**2 * x.shape[1]


@kernel
def iterate_variational(
    x: np.ndarray, labels: np.ndarray, state: np.ndarray, curvature: np.ndarray, size: int, left: int
) -> int:
    """Go on for at most `left` iterations, and return how many features survive.

    Most iterations only wait for one marginal precision, while the curvatures stand all but still. Those
    reuse the products of the last pass over the observations.
    """
    products, matrix = aligned_zeros(size + 1, size + 1), aligned_zeros(size + 1, size + 1)
    precision, weights, gamma, right = state[PRECISION], state[WEIGHT], state[GAMMA], state[RIGHT]
    for n in range(len(labels)):
        curvature[1, n] = labels[n] - 0.5
    project(x, curvature[1], size, right)
    reuse, age, multiplied = 1, 0, 0
    while size and left:
        if age == 0 or size != multiplied:
            _weighted_products(x, curvature, size, products)
        _solve(products, precision, right, size, matrix, weights, gamma)
        multiplied, fresh, age = size, age == 0, age + 1
        if age == reuse:
            calm = _bound_curvature(x, matrix, weights, size, curvature)
            reuse, age = min(2 * reuse, LONGEST_REUSE) if calm else max(reuse // 2, 1), 0
        size, left = prune(x, state, size, left, fresh)
    return size


@kernel
def iterate_laplace(
    x: np.ndarray, labels: np.ndarray, state: np.ndarray, curvature: np.ndarray, size: int, left: int
) -> int:
    """Go on for at most `left` iterations, and return how many features survive."""
    matrix = aligned_zeros(size + 1, size + 1)
    while size and left:
        for _ in range(NEWTON_STEPS):
            laplace_terms(x, labels, state[WEIGHT], size, curvature)
            project(x, curvature[1], size, state[RIGHT])
            _weighted_products(x, curvature, size, matrix)
            _solve(matrix, state[PRECISION], state[RIGHT], size, matrix, state[PROPOSED], state[GAMMA])
            if climb(x, labels, state, size):
                break
        size, left = prune(x, state, size, left, fresh=True)
    return size
