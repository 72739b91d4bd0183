"""Random numbers in which resample i depends on the seed and i alone."""

from zlib import crc32

import numpy as np


def random_keys(seed: int, purpose: str, resamples: range, width: int) -> np.ndarray:
    """(resample, width) uniform uint64. Unlike its distributions, NumPy's raw streams never change."""
    stream = np.random.PCG64([seed, crc32(purpose.encode())])
    return stream.advance(resamples.start * int(width)).random_raw((len(resamples), width))


def random_orders(seed: int, purpose: str, resamples: range, width: int) -> np.ndarray:
    """(resample, width) where each row is a shuffle of `range(width)`."""
    return shuffle_within(np.zeros(width, np.int64), random_keys(seed, purpose, resamples, width))


def shuffle_within(group: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Items in order of `group`, which is below 2**24, and then of their keys, along the last axis."""
    return np.argsort(group.astype(np.uint64) << 40 | keys >> 24, axis=-1)
