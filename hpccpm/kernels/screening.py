"""The float32 products that rule out nearly every (edge, target) pair, and never one that could be selected.

A few large folds get one product each, over their held-out rows: together, the cost of one product
over all rows. Many small folds get that one product, and a bound on what any of them can change.
"""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import aligned_zeros, inline_kernel, inner_kernel, kernel
from hpccpm.kernels.moments import Moments
from hpccpm.kernels.splits import Split, dot, training_sums
from hpccpm.kernels.targets import Targets

EPSILON = float(np.finfo(np.float32).eps) / 2
HUGE = 1e18
LARGEST_TILE, SMALL_FOLD_TILE = 384, 144
PRODUCTS_PER_TARGET = 4096
"""Edges in a tile times segments: the products of a few hundred targets then stay in cache."""


class _SmallFolds(NamedTuple):
    """Float32 copies, for a second look at the pairs that the bound lets through."""

    error: np.ndarray
    """(target, position)"""
    target_norm: np.ndarray
    """(target, fold)"""
    limit: np.ndarray
    spare: np.ndarray
    change: np.ndarray
    """(fold) from the whole-sample cross-product"""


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
    held_out_rounding: float
    """What is left of it, for small folds, once the whole-sample product is known exactly."""
    zeros: np.ndarray
    total: np.ndarray
    """(target) the current edge's whole-sample cross-product"""
    chances: np.ndarray
    """(target) zero where the current edge is certainly selected in no fold"""
    candidates: np.ndarray
    small: _SmallFolds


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
    tile = min(
        SMALL_FOLD_TILE if split.layered else LARGEST_TILE, PRODUCTS_PER_TARGET // len(bounds) // 12 * 12
    )
    # A sum of m products is off by at most m * EPSILON * |a| |b|. The rest covers the steps around it.
    steps = np.diff(bounds).max() + len(bounds) + len(split.starts) + 16
    return Screen(
        bounds=bounds,
        left=aligned_zeros((tile * bounds[-1],), np.float32),
        right=np.ascontiguousarray(right.T, dtype=np.float32),
        products=aligned_zeros((len(bounds) - 1, tile, count), np.float32),
        rounding=np.zeros(tile),
        target_norm=np.ascontiguousarray(np.minimum(norm, HUGE), dtype=np.float32),
        target_reach=reach.astype(np.float32),
        unit_rounding=steps * EPSILON * max(1.0, np.linalg.norm(right, axis=1).max(), reach.max()),
        held_out_rounding=(len(split.starts) + 8) * EPSILON * max(1.0, reach.max()),
        zeros=np.zeros(count, np.float32),
        total=aligned_zeros((count,), np.float32),
        chances=aligned_zeros((count,), np.int32),
        small=_SmallFolds(
            *(
                np.minimum(each[: count * split.layered], HUGE).astype(np.float32)
                for each in (targets.error, targets.norm)
            ),
            *aligned_zeros((3, len(split.labels)), np.float32),
        ),
        candidates=np.empty(count, np.int64),
    )


@inner_kernel
def load_edge(screen: Screen, split: Split, moments: Moments, slot: int, imputed: bool) -> None:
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
                sums = moments.projection[term]
                if imputed:  # The identity needs these sums as they were before imputation.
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
    """Selection needs a cross-product over `limit` times the target's norm, give or take `doubt`."""
    total, chances = screen.total, screen.chances
    products, segments = screen.products, len(screen.products)
    for target in range(len(total)):
        total[target] = chances[target] = 0
    for first in range(0, segments, 4):
        # Four at a time, since reading them from the outer cache is what takes the time.
        a, b = products[first, slot], products[first + 1, slot] if first + 1 < segments else screen.zeros
        c = products[first + 2, slot] if first + 2 < segments else screen.zeros
        d = products[first + 3, slot] if first + 3 < segments else screen.zeros
        for target in range(len(total)):
            total[target] += a[target] + b[target] + c[target] + d[target]
    for fold in range(len(limit)):
        held_out, norm = screen.products[fold, slot], screen.target_norm[fold]
        needed, spare = np.float32(limit[fold]), np.float32(doubt[fold] + screen.rounding[slot])
        for target in range(len(total)):
            chances[target] += abs(total[target] - held_out[target]) + spare >= needed * norm[target]


@inline_kernel
def _least(values: np.ndarray, sign: float) -> float:
    """The least of `sign * values`, in four chains that the processor can overlap."""
    a = b = c = d = sign * values[-1]
    for i in range(len(values) // 4):
        a, b = min(a, sign * values[4 * i]), min(b, sign * values[4 * i + 1])
        c, d = min(c, sign * values[4 * i + 2]), min(d, sign * values[4 * i + 3])
    for value in values[-3:]:
        a = min(a, sign * value)
    return min(a, b, c, d)


@inner_kernel
def screen_small_folds(
    screen: Screen, split: Split, moments: Moments, slot: int, limit: np.ndarray, doubt: np.ndarray
) -> None:
    """By Cauchy-Schwarz, holding a fold out moves the product by at most the two held-out norms' product."""
    held_out = moments.slope[0]
    training_sums(split, moments.residual[slot], moments.residual[slot], 0.0, held_out)
    scale = (1 + 16 * EPSILON) / moments.total_squares[slot]
    reach = np.float32(np.sqrt(_least(held_out, 1.0) * -scale))
    needed, spare = np.float32(_least(limit, 1.0)), np.float32(screen.rounding[slot] - _least(doubt, -1.0))
    total, norm = screen.products[0, slot], screen.target_norm[0]
    for target in range(len(total)):
        furthest = abs(total[target]) + reach * screen.target_reach[target] + spare
        screen.chances[target] = furthest >= needed * norm[target]
    for fold in range(len(limit)):
        screen.small.limit[fold], screen.small.spare[fold] = limit[fold], doubt[fold] + screen.rounding[slot]


@inline_kernel
def count_small_folds(screen: Screen, split: Split, slot: int, target: int) -> tuple[np.int32, np.int32]:
    """How many folds may select the edge, and how many certainly do, with the whole sample's sign."""
    small, size, total = screen.small, len(split.order), screen.products[0, slot, target]
    edge = screen.left[slot * size : (slot + 1) * size]
    training_sums(split, edge, small.error[target], np.float32(0), small.change)
    norm, sign = small.target_norm[target], np.float32(np.sign(total))
    possible = certain = np.int32(0)
    for fold in range(len(norm)):
        needed = small.limit[fold] * norm[fold]
        possible = np.int32(possible + (abs(total + small.change[fold]) + small.spare[fold] >= needed))
        certain = np.int32(certain + (sign * (total + small.change[fold]) - small.spare[fold] > needed))
    return possible, certain
