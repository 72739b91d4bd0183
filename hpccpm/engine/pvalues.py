"""Monte Carlo p-values. Higher is better: negate a statistic for which lower is."""

import numpy as np

TIE = 1e-6


def p_value(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    """(1 + resamples at least as good) / (1 + resamples), with resamples on the null's first axis."""
    if not (np.isfinite(null).all() and np.isfinite(observed).all()):
        raise FloatingPointError("A score is not finite, so no p-value can be given.")
    if not len(null):
        return np.full(observed.shape, np.nan)
    return (1 + (null >= observed - TIE).sum(axis=0)) / (1 + len(null))


def max_statistic_p_value(observed: np.ndarray, null: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """p-values corrected across `axes` of `observed`, each statistic standardised by its own null.

    The observed value counts as one more draw in the mean and SD. That treats all draws alike,
    which keeps the test exact with few resamples.
    """
    plain = p_value(observed, null)
    draws = np.concatenate([observed[None], null])
    centre, spread = draws.mean(axis=0), draws.std(axis=0)
    varies = spread > TIE
    spread = np.where(varies, spread, 1.0)
    standard = np.where(varies, (null - centre) / spread, -np.inf)
    best = standard.max(axis=tuple(axis + 1 for axis in axes), keepdims=True)
    as_good = (best >= (observed - TIE - centre) / spread).sum(axis=0)
    return np.maximum(plain, (1 + as_good) / len(draws))
