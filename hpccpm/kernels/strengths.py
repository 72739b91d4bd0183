"""A network's strength in every observation, fold by fold.

Folds select nearly the same edges. Those chosen by most are summed once, and each fold then adds or
removes the few on which it differs. Sums are float64, so that this changes nothing beyond 1e-15.
"""

from typing import Any, NamedTuple

import numpy as np

from hpccpm.kernels.compilation import inline_kernel, kernel, summing_kernel
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.moments import FoldScaling

PADDING = 4
LONG_SUM = 40
"""Edges. Longer sums come from main memory, where eight reads at a time beat four."""
BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class Network(NamedTuple):
    """One target's positive or negative network, in all the folds of a split."""

    edge: np.ndarray
    folds: np.ndarray
    """(entry, byte) as in `Selection`"""
    shared: np.ndarray
    """(observation) the sum of the edges that most folds select"""
    shared_size: int
    disputed: np.ndarray
    """The edges on which folds differ."""
    differs: np.ndarray
    """(byte, disputed edge) with a bit for each fold that differs from the majority"""
    removal: np.ndarray
    """(disputed edge) the weight that takes it out of `shared`, or 0 if it is not in there"""
    rescaling: np.ndarray
    """(fold, observation) what each fold's own SDs add to `shared`; no rows for raw edges"""
    terms: np.ndarray
    weights: np.ndarray


@inline_kernel
def _add_edges(
    values: np.ndarray, terms: np.ndarray, weights: np.ndarray, count: int, start: np.ndarray, out: np.ndarray
) -> None:
    """`start` plus the first `count` weighted edges, which are padded with weightless ones.

    Several at a time spare loads and stores of `out`.
    """
    for j in range(count, max(1, -(-count // PADDING)) * PADDING):
        terms[j], weights[j] = terms[0] if count else 0, 0.0
    first = _four_edges(values, terms, weights, 0)
    for i in range(len(out)):
        out[i] = start[i] + _weighted_sum(first, i)
    eights = 4 + (count - 4) // 8 * 8 if count > LONG_SUM else 4
    for j in range(4, eights, 8):
        first, second = _four_edges(values, terms, weights, j), _four_edges(values, terms, weights, j + 4)
        for i in range(len(out)):
            out[i] += _weighted_sum(first, i) + _weighted_sum(second, i)
    for j in range(eights, count, 4):
        first = _four_edges(values, terms, weights, j)
        for i in range(len(out)):
            out[i] += _weighted_sum(first, i)


@inline_kernel
def _four_edges(values: np.ndarray, terms: np.ndarray, weights: np.ndarray, j: int) -> tuple[Any, ...]:
    rows = values[terms[j]], values[terms[j + 1]], values[terms[j + 2]], values[terms[j + 3]]
    return rows, (weights[j], weights[j + 1], weights[j + 2], weights[j + 3])


@inline_kernel
def _weighted_sum(four: tuple[Any, ...], i: int) -> float:
    (a, b, c, d), (wa, wb, wc, wd) = four
    return wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]


@kernel
def gather_network(edges: Edges, scaling: FoldScaling, edge: np.ndarray, folds: np.ndarray) -> Network:
    """Sum what the folds share, from one network's slice of a `Selection`."""
    fold_count, size = scaling.weight.shape[1], len(edge)
    terms, weights, common = (
        np.empty(size + PADDING, np.int64),
        np.empty(size + PADDING),
        np.empty(size, np.int64),
    )
    disputed, removal = np.empty(size, np.int64), np.empty(size)
    differs = np.empty((folds.shape[1], size), np.uint8)
    shared_size = disputes = 0
    for entry in range(size):
        votes = 0
        for byte in folds[entry]:
            votes += BITS_SET[byte]
        weight = 0.0
        if 2 * votes > fold_count:
            weight = scaling.least_weight[edge[entry]] if len(scaling.weight) else 1.0
            common[shared_size], terms[shared_size], weights[shared_size] = entry, edge[entry], weight
            shared_size += 1
        if votes < fold_count:
            disputed[disputes], removal[disputes] = edge[entry], -weight
            for byte in range(folds.shape[1]):
                differs[byte, disputes] = folds[entry, byte] ^ (255 if weight else 0)
            disputes += 1
    shared = np.empty(edges.values.shape[1])
    _add_edges(edges.values, terms, weights, shared_size, np.zeros(len(shared)), shared)
    rescaling = _rescaling(
        edges, scaling, edge, folds, common[: shared_size * (len(scaling.weight) > 0)], weights
    )
    return Network(
        edge, folds, shared, shared_size, disputed[:disputes], differs, removal, rescaling, terms, weights
    )


@summing_kernel
def _rescaling(
    edges: Edges,
    scaling: FoldScaling,
    edge: np.ndarray,
    folds: np.ndarray,
    common: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Folds' weights differ little from the shared ones, so float32 is enough for the difference."""
    fold_count, observations = scaling.weight.shape[1], edges.values.shape[1]
    if len(common) == 0:
        return np.empty((0, observations), np.float32)
    change = np.empty((len(common), fold_count), np.float32)
    centred = np.empty((len(common), observations), np.float32)
    for j, entry in enumerate(common):
        own, values = scaling.weight[edge[entry]], edges.values[edge[entry]]
        for fold in range(fold_count):
            change[j, fold] = own[fold] - weights[j]
        for byte, bits in enumerate(folds[entry]):
            for fold in range(8 * byte, min(8 * byte + 8, fold_count) if bits < 255 else 0):
                change[j, fold] *= (bits >> (fold & 7)) & 1
        # A constant added to every observation's strength changes no prediction.
        total = np.float32(0)
        for i in range(observations):
            total += values[i]
        mean = np.float32(total / observations)
        for i in range(observations):
            centred[j, i] = values[i] - mean
    return np.dot(change.T, centred)


@inline_kernel
def fold_strength(edges: Edges, scaling: FoldScaling, network: Network, fold: int, out: np.ndarray) -> int:
    """Write one fold's strength, up to a constant, to the (observation) `out`. Return its number of edges."""
    terms, weights, standardized = network.terms, network.weights, len(scaling.weight) > 0
    byte, bit = fold >> 3, fold & 7
    count, size = 0, network.shared_size
    differs = network.differs[byte]
    for j in range(len(network.disputed)):
        terms[np.uint64(count)] = j
        count += (differs[j] >> bit) & 1
    for j in range(count):
        edge, weights[j] = network.disputed[terms[j]], network.removal[terms[j]]
        terms[j] = edge
        adding = weights[j] == 0
        size += 2 * adding - 1
        weights[j] += adding * (scaling.weight[edge, fold] if standardized else np.float32(1))
    _add_edges(edges.values, terms, weights, count, network.shared, out)
    if len(network.rescaling):
        for i in range(len(out)):
            out[i] += network.rescaling[fold, i]
    if len(scaling.shift):
        for entry, edge in enumerate(network.edge):
            if (network.folds[entry, byte] >> bit) & 1:
                shift = np.float64(scaling.shift[edge, fold]) * (
                    scaling.weight[edge, fold] if standardized else 1.0
                )
                for place in range(edges.missing_starts[edge], edges.missing_starts[edge + 1]):
                    out[edges.missing_rows[place]] += shift
    return size
