"""The state of a sparse logistic regression fit, and the steps that are the same at every size.

`x` is the (feature, observation) design, padded with zero columns to whole lanes and with one spare row.
`state` has a column per feature. In both, the first `size` features are those that survive.
Row 0 of `curvature` weights the observations, and row 1 is working space.
"""

import numpy as np

from hpccpm.kernels.compilation import kernel, summing_kernel
from hpccpm.kernels.slr_lanes import WIDTH, load, store

PRECISION, WEIGHT, PREVIOUS, PROPOSED, GAMMA, RIGHT, FEATURE = range(7)
"""The rows of `state`."""

PRUNED = 1e8
NEWTON_STEPS = 50
_FIRST_CURVATURE = float(np.tanh(1) / 4)


@kernel
def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    width = -(-columns // (2 * WIDTH)) * 2 * WIDTH
    memory = np.zeros(rows * width + WIDTH)
    start = (-np.int64(memory.ctypes.data) // 8) % WIDTH
    return memory[start : start + rows * width].reshape(rows, width)


@kernel
def start(size: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`x`, `state` and `curvature` for `size` features, the last of which is the bias."""
    x, state = aligned_zeros(size + 1, count), aligned_zeros(FEATURE + 1, size)
    curvature = aligned_zeros(2, count)
    for j in range(size):
        state[PRECISION, j], state[FEATURE, j] = 1.0, j
    for n in range(count):
        x[size - 1, n], curvature[0, n] = 1.0, _FIRST_CURVATURE
    return x, state, curvature


@kernel
def prune(x: np.ndarray, state: np.ndarray, size: int, left: int, fresh: bool) -> tuple[int, int]:
    """Set each precision to gamma / w^2 and drop the pruned. Return the features and iterations left.

    With the others held still, a precision follows the line a -> slope * a + constant. So its gamma tends
    to max(0, 1 - slope), its weight is proportional to gamma, and how far that has still to go is known.
    Once no weight has far to go the fit ends, and drops what the remaining iterations would have pruned.
    Only an iteration whose curvatures are `fresh` can show that.
    """
    settled, left = fresh, left - 1
    for j in range(size):
        weight, gamma = state[WEIGHT, j], state[GAMMA, j]
        precision = gamma / (weight * weight)
        settled = settled and 0 < precision < PRUNED and abs(weight - state[PREVIOUS, j]) < 2e-6
        if settled:
            slope = precision / state[PRECISION, j] * (1 - gamma)
            settled = abs(weight * (max(0.0, 1 - slope) - gamma)) < 1e-4 * gamma
            state[GAMMA, j] = slope
        state[PRECISION, j], state[PREVIOUS, j] = precision, weight
    for j in range(size - 1, -1, -1):
        growth = max(1.0, state[GAMMA, j]) ** float(left) if settled else 1.0
        if not 0 < state[PRECISION, j] * growth < PRUNED:
            size -= 1
            for row in range(len(state)):
                state[row, j] = state[row, size]
            for n in range(0, x.shape[1], WIDTH):
                store(x, (j, n), load(x, (size, n)))
    return size, 0 if settled else left


@summing_kernel
def project(x: np.ndarray, values: np.ndarray, size: int, out: np.ndarray) -> None:
    """out = X values"""
    for j in range(size):
        value = 0.0
        for n in range(len(values)):
            value += x[j, n] * values[n]
        out[j] = value


@summing_kernel
def combine(x: np.ndarray, weights: np.ndarray, size: int, count: int) -> np.ndarray:
    """X' weights"""
    out = np.zeros(count)
    for j in range(size):
        weight = weights[j]
        for n in range(count):
            out[n] += weight * x[j, n]
    return out


@kernel
def laplace_terms(
    x: np.ndarray, labels: np.ndarray, weights: np.ndarray, size: int, curvature: np.ndarray
) -> None:
    """Row 0 of `curvature` becomes b = p(1 - p), and row 1 b times the working response."""
    logits = combine(x, weights, size, len(labels))
    for n in range(len(labels)):
        probability = 1 / (1 + np.exp(-logits[n]))
        curvature[0, n] = max(probability * (1 - probability), 1e-12)
        curvature[1, n] = curvature[0, n] * logits[n] + labels[n] - probability


@kernel
def _log_posterior(
    x: np.ndarray, labels: np.ndarray, state: np.ndarray, weights: np.ndarray, size: int
) -> float:
    logits, value = combine(x, weights, size, len(labels)), 0.0
    for n in range(len(labels)):
        against = (1 - 2 * labels[n]) * logits[n]
        value -= max(against, 0.0) + np.log1p(np.exp(-abs(against)))
    for j in range(size):
        value -= state[PRECISION, j] * weights[j] ** 2 / 2
    return value


@kernel
def climb(x: np.ndarray, labels: np.ndarray, state: np.ndarray, size: int) -> bool:
    """Take the proposed Newton step, halved until it does no harm. Say whether that was the mode."""
    step = 0.0
    for j in range(size):
        step += abs(state[PROPOSED, j] - state[WEIGHT, j])
    # No logit moves further than `step`, so a short one leaves the curvature nearly as it was, and is safe.
    if step > 0.1:
        before = _log_posterior(x, labels, state, state[WEIGHT], size)
        while step > 0.1 and _log_posterior(x, labels, state, state[PROPOSED], size) < before:
            step /= 2
            for j in range(size):
                state[PROPOSED, j] = (state[PROPOSED, j] + state[WEIGHT, j]) / 2
    for j in range(size):
        state[WEIGHT, j] = state[PROPOSED, j]
    return step < 1e-6
