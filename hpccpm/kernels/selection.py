"""Which edges each training fold selects for each of a block of targets, exactly as float64 would."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from hpccpm.kernels.compilation import inner_kernel, kernel
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.moments import Moments, edge_moments, empty_moments
from hpccpm.kernels.screening import (
    Screen,
    load_edge,
    make_screen,
    multiply,
    screen_large_folds,
    screen_small_folds,
)
from hpccpm.kernels.splits import UNUSED, Split, dot, training_sums
from hpccpm.kernels.targets import Targets

PACK_BYTES_INTO_BITS = np.uint64(0x0102040810204080)


class Selection(NamedTuple):
    """The edges that any fold selects, listed network after network.

    Networks are numbered in (target, threshold, sign) order, positive before negative.
    """

    starts: np.ndarray
    """(network + 1) positions in the other arrays"""
    edge: np.ndarray
    folds: np.ndarray
    """(entry, byte) with a bit, least significant first, for each fold that selects the edge"""


class _Workspace(NamedTuple):
    """Per-fold values for the current edge, scaled to a norm of 1."""

    norm: np.ndarray
    limit: np.ndarray
    doubt: np.ndarray
    """The most that imputation can add to the cross-product."""
    cross: np.ndarray
    flags: np.ndarray
    flag_words: np.ndarray


def critical_r(p: np.ndarray | float, freedom: np.ndarray) -> np.ndarray:
    """The |r| whose two-sided p-value is `p`, between residuals with `freedom` degrees of freedom."""
    t = stdtrit(np.maximum(freedom - 1, 1), np.asarray(p) / 2)
    return np.where(freedom > 1, np.abs(t) / np.sqrt(np.maximum(freedom - 1, 1) + t**2), np.inf)


def select(
    edges: Edges, split: Split, targets: Targets, critical: np.ndarray, keep_r: bool = False
) -> tuple[Selection, np.ndarray]:
    """Select edges whose |r| exceeds `critical`, which is (threshold, fold).

    With `keep_r`, the second array has that |r| as (entry, fold), and 0 where the edge is not selected.
    """
    folds = len(split.labels)
    flags = np.zeros(-(-folds // 8) * 8, np.uint8)
    work = _Workspace(*np.zeros((4, folds)), flags, flags.view(np.uint64))
    screen = make_screen(targets, split)
    # No training residual is further from zero than this.
    peak = np.abs(targets.residual).max() + np.abs(targets.slope).max(axis=(0, 2)) @ np.abs(split.basis).max(
        1
    )
    moments = empty_moments(len(screen.rounding), split)
    loosest, networks = critical.min(axis=0), 2 * len(critical) * len(targets.norm)
    entries, bits, r = _select(edges, split, targets, critical, loosest, peak, screen, moments, work, keep_r)
    selection = sort_entries(entries[:, 0], entries[:, 1], bits, networks)
    return selection, r[_stable_order(entries[:, 0], networks)] if keep_r else r


def _stable_order(network: np.ndarray, networks: int) -> np.ndarray:
    # NumPy sorts 16-bit keys in linear time.
    return np.argsort(network.astype(np.min_scalar_type(networks)), kind="stable")


def sort_entries(network: np.ndarray, edge: np.ndarray, folds: np.ndarray, networks: int) -> Selection:
    order = _stable_order(network, networks)
    starts = np.append(0, np.bincount(network, minlength=networks).cumsum())
    return Selection(starts, edge.astype(np.int64)[order], folds.take(order, axis=0))


def entry_networks(selection: Selection) -> np.ndarray:
    return np.repeat(np.arange(len(selection.starts) - 1), np.diff(selection.starts))


def selected(selection: Selection, network: int, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """One network's edges, and the (entry, fold) mask of where each is selected."""
    entries = slice(selection.starts[network], selection.starts[network + 1])
    mask = np.unpackbits(selection.folds[entries], axis=1, count=folds, bitorder="little")
    return selection.edge[entries], mask.view(bool)


@kernel
def _select(
    edges: Edges,
    split: Split,
    targets: Targets,
    critical: np.ndarray,
    loosest: np.ndarray,
    peak: float,
    screen: Screen,
    moments: Moments,
    work: _Workspace,
    keep_r: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tile, per_edge, count = len(screen.rounding), 2 * len(critical) * len(targets.norm), 0
    entries = np.empty((256 * per_edge, 2), np.int32)
    bits = np.empty((len(entries), len(work.flag_words)), np.uint8)
    r = np.empty((len(entries), len(loosest) * keep_r))
    for first in range(0, len(edges.values), tile):
        size = min(tile, len(edges.values) - first)
        for slot in range(size):
            edge_moments(edges, first + slot, split, moments, slot)
            load_edge(screen, split, moments, slot)
        multiply(screen)
        for slot in range(size):
            if count + per_edge > len(entries):
                entries, bits = np.concatenate((entries, entries)), np.concatenate((bits, bits))
                r = np.concatenate((r, r))
            edge = first + slot
            if moments.total_squares[slot] > 0:
                missing = edges.missing_rows[edges.missing_starts[edge] : edges.missing_starts[edge + 1]]
                _screen_edge(split, screen, moments, slot, len(missing), loosest, peak, work)
                added = _decide_edge(
                    split,
                    targets,
                    critical,
                    screen,
                    moments,
                    slot,
                    missing,
                    work,
                    entries[count:],
                    bits[count:],
                    r[count:],
                )
                for entry in range(count, count + added):
                    entries[entry, 1] = edge
                count += added
    return entries[:count], bits[:count], r[:count]


@inner_kernel
def _screen_edge(
    split: Split,
    screen: Screen,
    moments: Moments,
    slot: int,
    missing: int,
    loosest: np.ndarray,
    peak: float,
    work: _Workspace,
) -> None:
    scale = moments.total_squares[slot] ** -0.5
    reach = min(np.sqrt(missing), missing * peak) * scale
    squares, shift = moments.squares[slot], moments.shift[slot]
    for fold in range(len(loosest)):
        work.norm[fold] = np.sqrt(squares[fold]) * scale if squares[fold] > 0 else np.inf
        work.limit[fold] = work.norm[fold] * loosest[fold]
        work.doubt[fold] = abs(shift[fold]) * reach
    if split.layered:
        screen_small_folds(screen, split, moments, slot, work.limit, work.doubt)
    else:
        screen_large_folds(screen, slot, work.limit, work.doubt)


@inner_kernel
def _decide_edge(
    split: Split,
    targets: Targets,
    critical: np.ndarray,
    screen: Screen,
    moments: Moments,
    slot: int,
    missing: np.ndarray,
    work: _Workspace,
    entries: np.ndarray,
    bits: np.ndarray,
    r: np.ndarray,
) -> int:
    """List the networks that the edge joins. The float32 products decide wherever they leave no doubt."""
    residual, cross, count = moments.residual[slot], work.cross, 0
    scale = moments.total_squares[slot] ** -0.5
    for i in range(len(residual)):
        residual[i] *= scale
    for target in range(len(screen.margin)):
        if not screen.margin[target] >= 0:
            continue
        norm, unsure = targets.norm[target], True
        if not split.layered and not r.shape[1]:
            for fold in range(len(cross)):
                cross[fold] = screen.total[target] - screen.products[fold, slot, target]
            unsure = _mark_unsure(work, critical, norm, screen.rounding[slot])
        if unsure:
            training_sums(
                split, residual, targets.error[target], dot(residual, targets.residual[target]), cross
            )
            if len(missing) and _mark_unsure(work, critical, norm, np.inf if r.shape[1] else 0.0):
                for fold in range(len(cross)):
                    if work.flags[fold]:
                        imputed = _missing_residuals(split, targets, target, missing, fold)
                        cross[fold] += moments.shift[slot, fold] * scale * imputed
        for network in range(2 * len(critical)):
            if _mark_selected(work, critical[network // 2], norm, 1.0 - 2 * (network % 2)):
                entries[count, 0] = 2 * len(critical) * target + network
                for byte, word in enumerate(work.flag_words):
                    bits[count, byte] = (word * PACK_BYTES_INTO_BITS) >> np.uint64(56)
                for fold in range(r.shape[1]):
                    r[count, fold] = abs(cross[fold]) / (work.norm[fold] * norm[fold]) * work.flags[fold]
                count += 1
    return count


@inner_kernel
def _mark_unsure(work: _Workspace, critical: np.ndarray, norm: np.ndarray, rounding: float) -> bool:
    cross, flags, found = work.cross, work.flags, False
    for fold in range(len(cross)):
        flags[fold] = 0
    for threshold in critical:
        for fold in range(len(cross)):
            gap = abs(cross[fold]) - threshold[fold] * work.norm[fold] * norm[fold]
            near = abs(gap) <= work.doubt[fold] + rounding
            flags[fold] |= near
            found |= near
    return found


@inner_kernel
def _mark_selected(work: _Workspace, critical: np.ndarray, norm: np.ndarray, sign: float) -> bool:
    cross, flags, found = work.cross, work.flags, False
    for fold in range(len(cross)):
        chosen = sign * cross[fold] > critical[fold] * work.norm[fold] * norm[fold]
        flags[fold] = chosen
        found |= chosen
    return found


@inner_kernel
def _missing_residuals(split: Split, targets: Targets, target: int, missing: np.ndarray, fold: int) -> float:
    """The sum of a target's training residuals over the rows in which an edge is missing."""
    total = 0.0
    for row in missing:
        if split.fold[row] != fold and split.fold[row] != UNUSED:
            total += targets.residual[target, split.position[row]]
            for term in range(len(split.basis)):
                total -= split.basis[term, split.position[row]] * targets.slope[target, term, fold]
    return total
