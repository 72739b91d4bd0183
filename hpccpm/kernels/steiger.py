"""Steiger's (1980) Z for two correlations that share a variable."""

import numpy as np
from numpy.typing import ArrayLike

_ALMOST_ONE = 1 - 1e-12


def steiger_z(r1: ArrayLike, r2: ArrayLike, rho: ArrayLike, n: ArrayLike) -> np.ndarray:
    """Z for r1 = corr(y, a) against r2 = corr(y, b), given rho = corr(a, b), on n observations.

    This is the pooled variant, cocor's `steiger1980`. Arguments broadcast. Equal correlations, and
    identical predictions, give 0. Cross-validated predictions are not independent, so for them Z only
    describes a difference.
    """
    first, second = (np.clip(np.asarray(r, float), -_ALMOST_ONE, _ALMOST_ONE) for r in (r1, r2))
    between, freedom = np.asarray(rho, float), np.maximum(np.asarray(n, float) - 3, 0)
    pooled = ((first + second) / 2) ** 2
    covariance = (between * (1 - 2 * pooled) - pooled * (1 - 2 * pooled - between**2) / 2) / (1 - pooled) ** 2
    z = (np.arctanh(first) - np.arctanh(second)) * np.sqrt(freedom / np.maximum(2 - 2 * covariance, 1e-12))
    return np.where(between >= _ALMOST_ONE, 0.0, z)
