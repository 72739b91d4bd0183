"""The float32 products that rule out nearly every (edge, target) pair, and never one that could be selected.

A few large folds get one product each, over their held-out rows: together, the cost of one product
over all rows. Many small folds get that one product, and a bound on what any of them can change.
"""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import inner_kernel, kernel
from hpccpm.kernels.moments import Moments
from hpccpm.kernels.splits import Split, dot, training_sums
from hpccpm.kernels.targets import Targets

EPSILON = float(np.finfo(np.float32).eps) / 2
PRODUCTS_PER_TARGET = 2048
"""Edges in a tile times segments: the products of a few hundred targets then stay in cache."""


class Screen(NamedTuple):
    """The factors and results of one tile's products. Edges are scaled to a norm of 1."""

    bounds: np.ndarray
    """Where each segment of the inner dimension starts. Each segment is one product."""
    left: np.ndarray
    """A contiguous (edge, segment's length) matrix per segment, end to end."""
    right: np.ndarray
    """(inner dimension, target)"""
    products: np.ndarray
    """(segment, edge, target)"""
    rounding: np.ndarray
    """(edge) the most by which float32 can be off"""
    target_norm: np.ndarray
    """(fold, target), or for small folds the least of them as one row"""
    target_reach: np.ndarray
    """(target) the largest norm of a fold's held-out errors"""
    unit_rounding: float
    total: np.ndarray
    """(target) the current edge's whole-sample cross-product"""
    margin: np.ndarray
    """(target) negative where the current edge is certainly selected in no fold"""


def make_screen(targets: Targets, split: Split) -> Screen:
    count = len(targets.norm)
    norm, reach = targets.norm.T, np.zeros(count)
    if split.layered:
        right, bounds = targets.residual, np.array([0, len(split.order)])
        norm = norm.min(axis=0, keepdims=True)
        if len(split.held_out):
            squares = targets.error[:, split.position[split.held_out]] ** 2
            reach = np.sqrt(np.add.reduceat(squares, split.held_out_starts[:-1], axis=1).max(axis=1))
    else:
        # The last segment holds what the whole-sample product has beyond the held-out ones.
        right = np.hstack([targets.error, targets.slope.reshape(count, -1)])
        bounds = np.append(split.starts, right.shape[1])
    tile = min(256, PRODUCTS_PER_TARGET // len(bounds))
    # A sum of m products is off by at most m * EPSILON * |a| |b|. The rest covers the steps around it.
    steps = np.diff(bounds).max() + len(bounds) + 16
    return Screen(
        bounds=bounds,
        left=np.zeros(tile * bounds[-1], np.float32),
        right=np.ascontiguousarray(right.T, dtype=np.float32),
        products=np.empty((len(bounds) - 1, tile, count), np.float32),
        rounding=np.zeros(tile),
        target_norm=np.ascontiguousarray(np.minimum(norm, 1e18), dtype=np.float32),
        target_reach=reach.astype(np.float32),
        unit_rounding=steps * EPSILON * max(1.0, np.linalg.norm(right, axis=1).max()),
        total=np.empty(count, np.float32),
        margin=np.empty(count, np.float32),
    )


@inner_kernel
def load_edge(screen: Screen, split: Split, moments: Moments, slot: int) -> None:
    total = moments.total_squares[slot]
    scale, squares = (total**-0.5 if total > 0 else 0.0), 1.0
    for segment in range(len(screen.bounds) - 1):
        start, stop = screen.bounds[segment], screen.bounds[segment + 1]
        out = screen.left[start * len(screen.rounding) + slot * (stop - start) :]
        values = moments.residual[slot, start:stop]
        for i in range(len(values)):
            out[i] = values[i] * scale
        if stop > len(split.order):
            folds = len(split.labels)
            for term in range(len(split.basis)):
                # Not `moments.projection`, which includes the imputation.
                sums = moments.slope[slot, term]
                training_sums(split, moments.residual[slot], split.basis[term], 0.0, sums)
                squares += dot(sums, sums) * scale**2
                for fold in range(folds):
                    out[len(values) + term * folds + fold] = -sums[fold] * scale
    screen.rounding[slot] = screen.unit_rounding * np.sqrt(squares)


@kernel
def multiply(screen: Screen) -> None:
    tile = len(screen.rounding)
    for segment in range(len(screen.bounds) - 1):
        start, stop = screen.bounds[segment], screen.bounds[segment + 1]
        left = screen.left[start * tile : stop * tile].reshape(tile, stop - start)
        np.dot(left, screen.right[start:stop], screen.products[segment])


@inner_kernel
def screen_large_folds(screen: Screen, slot: int, limit: np.ndarray, doubt: np.ndarray) -> None:
    """An edge is selected if its cross-product exceeds `limit` times the target's norm, give or take `doubt`."""
    total, margin = screen.total, screen.margin
    for target in range(len(total)):
        total[target] = screen.products[-1, slot, target]
        margin[target] = -1
    for fold in range(len(limit)):
        held_out = screen.products[fold, slot]
        for target in range(len(total)):
            total[target] += held_out[target]
    for fold in range(len(limit)):
        held_out, norm = screen.products[fold, slot], screen.target_norm[fold]
        needed, spare = np.float32(limit[fold]), np.float32(doubt[fold] + screen.rounding[slot])
        for target in range(len(total)):
            excess = abs(total[target] - held_out[target]) + spare - needed * norm[target]
            margin[target] = excess if excess > margin[target] else margin[target]


@inner_kernel
def screen_small_folds(
    screen: Screen, split: Split, moments: Moments, slot: int, limit: np.ndarray, doubt: np.ndarray
) -> None:
    """By Cauchy-Schwarz, holding a fold out moves the product by at most the two held-out norms' product."""
    held_out = moments.slope[slot, 0]
    training_sums(split, moments.residual[slot], moments.residual[slot], 0.0, held_out)
    least_limit, most_doubt, most_squares = np.inf, 0.0, 0.0
    for fold in range(len(limit)):
        least_limit = min(least_limit, limit[fold])
        most_doubt = max(most_doubt, doubt[fold])
        most_squares = max(most_squares, -held_out[fold])
    reach = np.float32(np.sqrt(most_squares / moments.total_squares[slot]) * (1 + 8 * EPSILON))
    needed, spare = np.float32(least_limit), np.float32(most_doubt + screen.rounding[slot])
    total, norm = screen.products[0, slot], screen.target_norm[0]
    for target in range(len(total)):
        furthest = abs(total[target]) + reach * screen.target_reach[target] + spare
        screen.margin[target] = furthest - needed * norm[target]
