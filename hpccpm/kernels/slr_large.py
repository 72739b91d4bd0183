"""Iterations of sparse logistic regression on many features, as symmetric and triangular BLAS products.

With b the curvatures, A the precisions and L a Cholesky factor, both forms take one symmetric product
and one triangular one, each half the cost of a general product:

    primal   LL' = A + X diag(b) X'        S = (LL')^-1       v = column sums of (L^-1 X)^2
    dual     LL' = X' A^-1 X + diag(1/b)   gamma = row sums of (A^-1/2 X L^-T)^2
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from hpccpm.kernels.slr_steps import (
    GAMMA,
    NEWTON_STEPS,
    PRECISION,
    PROPOSED,
    WEIGHT,
    climb,
    laplace_terms,
    prune,
)

SINGLE_PRECISION_ERROR = 1e-4
"""The largest relative error of a float32 solution that is put right, rather than computed afresh."""


@cache
def _routine(library: str, name: str) -> Any:
    # Through ctypes, because SciPy's Python wrappers hold the GIL.
    return ctypes.CFUNCTYPE(None)(get_cython_function_address(f"scipy.linalg.cython_{library}", name))


def _fortran(library: str, name: str, *arguments: Any) -> None:
    def pointer(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        return argument.encode() if isinstance(argument, str) else ctypes.byref(ctypes.c_int(argument))

    _routine(library, name)(*map(pointer, arguments))


def _inverse_factor(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """L^-1, where LL' = matrix + diag(diagonal). Fortran sees a C array's transpose, hence "U"."""
    factor, size, failed = np.tril(matrix).astype(np.float64, copy=False), len(matrix), np.zeros(1, np.intc)
    factor.flat[:: size + 1] += diagonal
    _fortran("lapack", "dpotrf", "U", size, factor, size, failed)
    if failed[0]:
        raise np.linalg.LinAlgError("The posterior precision of the weights is not positive definite.")
    _fortran("lapack", "dtrtri", "U", "N", size, factor, size, failed)
    return factor


def _squares_after(inverse_factor: np.ndarray, rows: np.ndarray, side: str, axis: str) -> np.ndarray:
    """Sums of squares of L^-1 rows (side "R") or of rows L^-T (side "L"). This overwrites `rows`."""
    name = "strmm" if rows.dtype == np.float32 else "dtrmm"
    height, width = rows.shape
    factor, one = inverse_factor.astype(rows.dtype, copy=False), np.ones(1, rows.dtype)
    transposed = "T" if side == "L" else "N"
    _fortran("blas", name, side, "U", transposed, "N", width, height, one, factor, len(factor), rows, width)
    return np.einsum(f"ij,ij->{axis}", rows, rows)


class _Primal:
    def __init__(self, x: np.ndarray, precision: np.ndarray) -> None:
        self.x, self.precision = x, precision

    def weights(self, curvature: np.ndarray, response: np.ndarray) -> np.ndarray:
        self.curvature, self.scaled = curvature, self.x * np.sqrt(curvature)
        self.inverse = _inverse_factor(self.scaled @ self.scaled.T, self.precision)
        return self.inverse.T @ (self.inverse @ (self.x @ response))

    def gamma(self) -> np.ndarray:
        return 1 - self.precision * np.einsum("ij,ij->j", self.inverse, self.inverse)

    def variance(self) -> np.ndarray:
        return _squares_after(self.inverse, self.scaled, "R", "j") / self.curvature


class _Dual:
    """The two large products are in float32, and a step of iterative refinement in float64 follows."""

    def __init__(self, x: np.ndarray, precision: np.ndarray, scratch: np.ndarray) -> None:
        self.x, self.precision = x, precision
        self._multiply(scratch[: len(x)])

    def _multiply(self, scaled: np.ndarray) -> None:
        self.scaled = np.multiply(self.x, self.precision[:, None] ** -0.5, out=scaled)
        self.products = self.scaled.T @ self.scaled

    def weights(self, curvature: np.ndarray, response: np.ndarray) -> np.ndarray:
        self.curvature, exact = curvature, self.scaled.dtype == np.float64
        try:
            self.inverse = _inverse_factor(self.products, 1 / curvature)
            solution = self.inverse.T @ (self.inverse @ (response / curvature))
            residual = (response - solution) / curvature - (self.x @ solution / self.precision) @ self.x
            correction = self.inverse.T @ (self.inverse @ residual)
            if exact or np.abs(correction).max() <= SINGLE_PRECISION_ERROR * np.abs(solution).max():
                return self.x @ (solution + correction) / self.precision
        except np.linalg.LinAlgError:
            if exact:
                raise
        self._multiply(np.empty(self.x.shape))
        return self.weights(curvature, response)

    def gamma(self) -> np.ndarray:
        return _squares_after(self.inverse, self.scaled, "L", "i")

    def variance(self) -> np.ndarray:
        return (1 - np.einsum("ij,ij->j", self.inverse, self.inverse) / self.curvature) / self.curvature


def iterate_until(
    few: int,
    x: np.ndarray,
    labels: np.ndarray,
    state: np.ndarray,
    curvature: np.ndarray,
    size: int,
    left: int,
    laplace: bool,
) -> tuple[int, int]:
    """Iterate while more than `few` features survive. Return the features and iterations left."""
    count = len(labels)
    scratch = np.empty((size if size > count else 0, count), np.float32)
    b = curvature[0, :count]
    while size > few and left:
        design, precision = x[:size, :count], state[PRECISION, :size]
        form = _Dual(design, precision, scratch) if size > count else _Primal(design, precision)
        if laplace:
            for _ in range(NEWTON_STEPS):
                laplace_terms(x, labels, state[WEIGHT], size, curvature)
                state[PROPOSED, :size] = form.weights(b, curvature[1, :count])
                if climb(x, labels, state, size):
                    break
        else:
            state[WEIGHT, :size] = weights = form.weights(b, labels - 0.5)
            xi = np.sqrt(np.maximum((weights @ design) ** 2 + form.variance(), 1e-30))
            b[:] = np.tanh(xi / 2) / (2 * xi)
        state[GAMMA, :size] = form.gamma()
        size, left = prune(x, state, size, left, fresh=True)
    return size, left
