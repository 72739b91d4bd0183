"""Average ranks in linear time."""

import numpy as np

from hpccpm.kernels.compilation import kernel

BUCKETS_PER_VALUE = 2
MOVES_PER_VALUE = 16


def average_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1 along the last axis, with ties sharing their mean rank."""
    rows = np.require(values, np.float64, ["C", "W"]).reshape(-1, values.shape[-1])
    ranks = np.empty_like(rows)
    crowded = _bucket_ranks(rows, ranks)
    if crowded.any():
        from scipy.stats import rankdata

        ranks[crowded] = rankdata(rows[crowded], axis=1)
    return ranks.reshape(values.shape)


@kernel
def _bucket_ranks(rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Deal values into equal-width buckets and finish by insertion. Flag rows too uneven for that."""
    size = rows.shape[1]
    buckets = BUCKETS_PER_VALUE * size
    starts, bucket = np.empty(buckets + 2, np.uint32), np.empty(size, np.uint32)
    order, ordered, crowded = np.empty(size, np.uint32), np.empty(size), np.zeros(len(rows), np.bool_)
    for index in range(len(rows)):
        values = rows[index]
        low = high = values[0]
        for value in values:
            low, high = min(low, value), max(high, value)
        scale = buckets / (high - low) if high - low > 1e-290 else 0.0
        starts[:] = 0
        for i in range(size):
            place = (values[i] - low) * scale
            bucket[i] = np.uint32(place) if place < buckets else buckets
        for i in range(size):
            starts[bucket[i]] += 1
        reached = np.uint32(0)
        for b in range(buckets + 1):
            starts[b], reached = reached, reached + starts[b]
        for i in range(size):
            order[starts[bucket[i]]], ordered[starts[bucket[i]]] = i, values[i]
            starts[bucket[i]] += 1
        moves = 0
        for i in range(1, size):
            value, item, j = ordered[i], order[i], i
            if ordered[i - 1] > value and moves <= MOVES_PER_VALUE * size:
                while j > 0 and ordered[j - 1] > value:
                    ordered[j], order[j] = ordered[j - 1], order[j - 1]
                    j -= 1
                ordered[j], order[j] = value, item
                moves += i - j
        crowded[index], first = moves > MOVES_PER_VALUE * size, 0
        for i in range(1, size + 1):
            if i == size or ordered[i] != ordered[first]:
                for tied in range(first, i):
                    ranks[index, order[tied]] = (first + i + 1) / 2
                first = i
    return crowded
