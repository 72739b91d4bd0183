"""Which edges each training fold selects for each of a block of targets, exactly as float64 would."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from hpccpm.kernels.compilation import aligned_zeros, inline_kernel, inner_kernel, kernel
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.moments import Moments, edge_moments, empty_moments
from hpccpm.kernels.screening import (
    Screen,
    count_small_folds,
    load_edge,
    make_screen,
    multiply,
    screen_large_folds,
    screen_small_folds,
)
from hpccpm.kernels.splits import UNUSED, Split, dot, training_sums
from hpccpm.kernels.targets import Targets

BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)
ALL_BITS = ~np.uint64(0)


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
    """(threshold, fold) the cross-product that selects it, for a target of norm 1"""
    doubt: np.ndarray
    """The most that imputation can add to the cross-product."""
    cross: np.ndarray
    votes: np.ndarray
    """(threshold x sign, word) with a bit for each fold"""


def critical_r(p: np.ndarray | float, freedom: np.ndarray) -> np.ndarray:
    """The |r| whose two-sided p-value is `p`, between residuals with `freedom` degrees of freedom."""
    t = stdtrit(np.maximum(freedom - 1, 1), np.asarray(p) / 2)
    return np.where(freedom > 1, np.abs(t) / np.sqrt(np.maximum(freedom - 1, 1) + t**2), np.inf)


def select(
    edges: Edges, split: Split, targets: Targets, critical: np.ndarray, keep_r: bool = False
) -> tuple[Selection, np.ndarray]:
    """Select edges whose |r| exceeds `critical`, which is (threshold, fold), loosest last.

    With `keep_r`, the second array has that |r| as (entry, fold), and 0 where the edge is not selected.
    """
    folds = len(split.labels)
    norm, doubt, cross = aligned_zeros((3, folds))
    votes = np.zeros((2 * len(critical), -(-folds // 64)), np.uint64)
    work = _Workspace(norm, aligned_zeros(critical.shape), doubt, cross, votes)
    screen = make_screen(targets, split)
    # No training residual is further from zero than this.
    peak = np.abs(targets.residual).max() + np.abs(targets.slope).max(axis=(0, 2)) @ np.abs(split.basis).max(
        1
    )
    moments = empty_moments(len(screen.rounding), split)
    networks = 2 * len(critical) * len(targets.norm)
    entries, words, r = _select(edges, split, targets, critical, peak, screen, moments, work, keep_r)
    bits = words.astype("<u8", copy=False).view(np.uint8)[:, : -(-folds // 8)]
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
    peak: float,
    screen: Screen,
    moments: Moments,
    work: _Workspace,
    keep_r: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(network, edge) pairs, their folds' bits, and their |r|, in order of edge."""
    tile, per_edge, count = len(screen.rounding), len(work.votes) * len(targets.norm), 0
    entries = np.empty((64 * per_edge, 2), np.int32)
    words = np.empty((len(entries), work.votes.shape[1]), np.uint64)
    r = np.empty((len(entries), len(work.norm) * keep_r))
    for first in range(0, len(edges.values), tile):
        edge, stop = first, min(first + tile, len(edges.values))
        _load_tile(edges, first, stop, split, screen, moments)
        multiply(screen)
        while edge < stop:
            if count + per_edge > len(entries):
                entries, words, r = _doubled(entries), _doubled(words), _doubled(r)
            edge, count = _decide_tile(
                edges,
                edge,
                stop,
                split,
                targets,
                critical,
                peak,
                screen,
                moments,
                work,
                (entries, words, r),
                count,
            )
    return entries[:count], words[:count], r[:count]


@inner_kernel
def _load_tile(edges: Edges, first: int, stop: int, split: Split, screen: Screen, moments: Moments) -> None:
    for edge in range(first, stop):
        edge_moments(edges, edge, split, moments, edge - first)
        load_edge(
            screen, split, moments, edge - first, edges.missing_starts[edge + 1] > edges.missing_starts[edge]
        )


@inner_kernel
def _decide_tile(
    edges: Edges,
    edge: int,
    stop: int,
    split: Split,
    targets: Targets,
    critical: np.ndarray,
    peak: float,
    screen: Screen,
    moments: Moments,
    work: _Workspace,
    found: tuple[np.ndarray, np.ndarray, np.ndarray],
    count: int,
) -> tuple[int, int]:
    """Add to the `count` entries `found` until the tile ends or room runs out. Return the edge reached."""
    entries, words, r = found
    while edge < stop and count + len(work.votes) * len(targets.norm) <= len(entries):
        slot = edge % len(screen.rounding)
        if moments.total_squares[slot] > 0:
            missing = edges.missing_rows[edges.missing_starts[edge] : edges.missing_starts[edge + 1]]
            _screen_edge(split, screen, moments, slot, len(missing), critical, peak, work)
            room = entries[count:], words[count:], r[count:]
            added = _decide_edge(split, targets, screen, moments, slot, missing, work, *room)
            for entry in range(count, count + added):
                entries[entry, 1] = edge
            count += added
        edge += 1
    return edge, count


@kernel
def _doubled(rows: np.ndarray) -> np.ndarray:
    larger = np.empty((2 * len(rows), rows.shape[1]), rows.dtype)
    source, destination = rows.ravel(), larger.ravel()
    for i in range(len(source)):
        destination[i] = source[i]
    return larger


@inner_kernel
def _screen_edge(
    split: Split,
    screen: Screen,
    moments: Moments,
    slot: int,
    missing: int,
    critical: np.ndarray,
    peak: float,
    work: _Workspace,
) -> None:
    scale = moments.total_squares[slot] ** -0.5
    reach = min(np.sqrt(missing), missing * peak) * scale
    squares, shift = moments.squares[slot], moments.shift[slot]
    for fold in range(len(squares)):
        work.norm[fold] = np.sqrt(squares[fold]) * scale if squares[fold] > 0 else np.inf
        work.doubt[fold] = abs(shift[fold]) * reach
    for level in range(len(critical)):
        for fold in range(len(squares)):
            work.limit[level, fold] = work.norm[fold] * critical[level, fold]
    if split.layered:
        screen_small_folds(screen, split, moments, slot, work.limit[-1], work.doubt)
    else:
        screen_large_folds(screen, slot, work.limit[-1], work.doubt)


@inner_kernel
def _decide_edge(
    split: Split,
    targets: Targets,
    screen: Screen,
    moments: Moments,
    slot: int,
    missing: np.ndarray,
    work: _Workspace,
    entries: np.ndarray,
    words: np.ndarray,
    r: np.ndarray,
) -> int:
    """List the networks that the edge joins. The float32 products decide wherever they leave no doubt."""
    residual, cross, votes, count = moments.residual[slot], work.cross, work.votes, 0
    scale, keep_r = moments.total_squares[slot] ** -0.5, r.shape[1] > 0
    for i in range(len(residual)):
        residual[i] *= scale
    candidates = 0
    for target in range(len(screen.chances)):
        screen.candidates[candidates] = target
        candidates += screen.chances[target] > 0
    for target in screen.candidates[:candidates]:
        norm, unsure = targets.norm[target], True
        if split.layered:
            possible, certain = count_small_folds(screen, split, slot, target)
            if not possible:
                continue
            if certain == len(cross) and len(votes) == 2 and not keep_r:
                entries[count, 0] = 2 * target + (screen.products[0, slot, target] < 0)
                for word in range(votes.shape[1]):
                    words[count, word] = ALL_BITS >> np.uint64(max(0, 64 * word + 64 - len(cross)))
                count += 1
                continue
            if not keep_r:
                total = dot(residual, targets.residual[target])
                for fold in range(len(cross)):
                    cross[fold] = total + screen.small.change[fold]
                unsure = _vote(work, screen.small.target_norm[target], screen.held_out_rounding)
        elif not keep_r:
            for fold in range(len(cross)):
                cross[fold] = screen.total[target] - screen.products[fold, slot, target]
            unsure = _vote(work, norm, screen.rounding[slot])
        if unsure:
            total = dot(residual, targets.residual[target])
            training_sums(split, residual, targets.error[target], total, cross)
            if (_vote(work, norm, 0.0) or keep_r) and len(missing):
                for fold in range(len(cross)):
                    if keep_r or _in_doubt(work, norm, fold):
                        imputed = _missing_residuals(split, targets, target, missing, fold)
                        cross[fold] += moments.shift[slot, fold] * scale * imputed
                _vote(work, norm, 0.0)
        for network in range(len(votes)):
            cast = np.uint64(0)
            for word in range(votes.shape[1]):
                words[count, word] = votes[network, word]
                cast |= votes[network, word]
            for fold in range(r.shape[1] if cast else 0):
                chosen = (votes[network, fold >> 6] & BITS[fold & 63]) > 0
                r[count, fold] = abs(cross[fold]) / (work.norm[fold] * norm[fold]) * chosen
            entries[count, 0] = len(votes) * target + network
            count += 1 if cast else 0
    return count


@inline_kernel
def _vote(work: _Workspace, target_norm: np.ndarray, rounding: float) -> bool:
    """Set each fold's bit in the networks that select the edge. Say whether any decision is in doubt."""
    unsure, none = 0, np.uint64(0)
    for level in range(len(work.limit)):
        for word in range(work.votes.shape[1]):
            folds = slice(64 * word, 64 * word + 64)
            cross, limit, norm, doubt = (
                work.cross[folds],
                work.limit[level, folds],
                target_norm[folds],
                work.doubt[folds],
            )
            positive = negative = none
            for fold in range(len(cross)):
                needed = limit[fold] * norm[fold]
                positive |= BITS[fold] * np.uint64(cross[fold] > needed)
                negative |= BITS[fold] * np.uint64(cross[fold] < -needed)
                unsure += abs(abs(cross[fold]) - needed) <= doubt[fold] + rounding
            work.votes[2 * level, word], work.votes[2 * level + 1, word] = positive, negative
    return unsure > 0


@inline_kernel
def _in_doubt(work: _Workspace, target_norm: np.ndarray, fold: int) -> bool:
    near = False
    for level in range(len(work.limit)):
        near |= abs(abs(work.cross[fold]) - work.limit[level, fold] * target_norm[fold]) <= work.doubt[fold]
    return near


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
