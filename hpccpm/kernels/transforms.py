"""Transforms of the target that learn from data, and so are fitted on training rows only.

Both give the training rows mean 0 and SD 1, so that different folds' predictions share a scale.
"""

from typing import Literal

import numpy as np
from scipy.special import exprel, ndtri

from hpccpm.kernels.ranks import average_ranks

LearntTransform = Literal["box-cox", "rank"]
POWER_LIMIT = 5.0
GOLDEN = (5**0.5 - 1) / 2


def fit_transform(name: LearntTransform, targets: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Transform (target, observation) by what the `training` mask's rows say."""
    values = _box_cox(targets, training) if name == "box-cox" else _normal_scores(targets, training)
    spread = values[:, training].std(axis=1, keepdims=True)
    return (values - values[:, training].mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)


def _box_cox(targets: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Once values are divided by their geometric mean, the likeliest power gives the least variance."""
    logs = np.log(targets)
    logs -= logs[:, training].mean(axis=1, keepdims=True)
    known = logs[:, training]

    def variance(power: np.ndarray) -> np.ndarray:
        return (np.expm1(power * known) / power).var(axis=1, keepdims=True)

    low, width = np.full((len(logs), 1), -POWER_LIMIT), 2 * POWER_LIMIT
    left, right = variance(low + width * (1 - GOLDEN)), variance(low + width * GOLDEN)
    while width > 1e-6:
        rising, width = left < right, width * GOLDEN
        low = np.where(rising, low, low + width * GOLDEN)
        probe = variance(low + width * np.where(rising, 1 - GOLDEN, GOLDEN))
        left, right = np.where(rising, probe, right), np.where(rising, left, probe)
    return logs * exprel((low + width / 2) * logs)


def _normal_scores(targets: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Blom's scores. Other rows are interpolated, and go no further than the training rows' extremes."""
    known = np.sort(targets[:, training], axis=1)
    scores = ndtri((average_ranks(known) - 3 / 8) / (known.shape[1] + 1 / 4))
    return np.array([np.interp(*arrays) for arrays in zip(targets, known, scores, strict=True)])
