"""One repeat's folds, arranged so that sums over every fold's held-out rows vectorise."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import inline_kernel

TRAINING = -1
"""The fold of a row that is never held out."""
UNUSED = -2
"""The fold of a row that is neither trained on nor predicted."""

MANY_FOLDS = 64
RANK_TOLERANCE = 1e-9


class Split(NamedTuple):
    """Folds are numbered from largest to smallest. A *position* is a row's place in `order`."""

    labels: np.ndarray
    """(fold) the caller's number for each"""
    fold: np.ndarray
    """(observation) a fold, TRAINING or UNUSED"""
    held_out: np.ndarray
    """Rows, fold after fold."""
    held_out_starts: np.ndarray
    unused: np.ndarray
    layered: bool
    """Many small folds are ordered in layers (each fold's first row, each one's second, ...), not in turn."""
    order: np.ndarray
    """(position) held-out rows, then those that are always trained on"""
    position: np.ndarray
    """(observation) the inverse of `order`"""
    starts: np.ndarray
    """The position at which each layer, or each fold, starts; and where the last one ends."""
    basis: np.ndarray
    """(term, position) orthonormal, spanning the intercept and the covariates"""
    inverse: np.ndarray
    """(term, term, fold) the pseudo-inverse of the basis's Gram matrix over the training rows"""
    training_size: np.ndarray
    """(fold)"""
    freedom: np.ndarray
    """(fold) training rows less the terms that can be estimated from them"""


def orthonormal_columns(matrix: np.ndarray) -> np.ndarray:
    """A (term, row) basis of the columns' span, whatever their scales, without redundant terms."""
    norms = np.linalg.norm(matrix, axis=0)
    left, singular, _ = np.linalg.svd(matrix[:, norms > 0] / norms[norms > 0], full_matrices=False)
    return np.ascontiguousarray(left[:, singular > RANK_TOLERANCE].T)


def make_split(fold: np.ndarray, covariates: np.ndarray | None = None) -> Split:
    """Arrange (observation) fold numbers. With no row held out, there is one fold that trains on all."""
    held = np.flatnonzero(fold >= 0)
    labels, numbers, sizes = np.unique(fold[held], return_inverse=True, return_counts=True)
    if not len(held):
        labels, sizes = np.zeros(1, np.int64), np.zeros(1, np.int64)
    by_size = np.argsort(-sizes, kind="stable")
    labels, sizes = labels[by_size].astype(np.int64), sizes[by_size]
    fold = fold.astype(np.int64)
    fold[held] = np.argsort(by_size)[numbers]
    held_out = held[np.argsort(fold[held], kind="stable")]
    held_out_starts = np.append(0, sizes.cumsum())

    layered = len(labels) > MANY_FOLDS or 0 < len(held) < 4 * len(labels)
    order, starts = held_out, held_out_starts
    if layered:
        layer = np.arange(len(held)) - held_out_starts[fold[held_out]]
        order, starts = held_out[np.argsort(layer, kind="stable")], np.append(0, np.bincount(layer).cumsum())
    order = np.append(order, np.flatnonzero(fold == TRAINING))
    position = np.full(len(fold), -1)
    position[order] = np.arange(len(order))

    basis = np.full((1, len(order)), len(order) ** -0.5)
    if covariates is not None:
        centred = covariates[order] - covariates[order[0]]
        basis = np.vstack([basis, orthonormal_columns(centred - centred.mean(axis=0))])
    gram = np.tile(np.eye(len(basis)), (len(labels), 1, 1))
    terms = basis.T[position[held]]
    np.subtract.at(gram, fold[held], terms[:, :, None] * terms[:, None, :])
    scales, axes = np.linalg.eigh(gram)
    estimable = scales > RANK_TOLERANCE
    inverse = np.einsum("kac,kc,kbc->abk", axes, estimable / np.where(estimable, scales, 1), axes)
    training_size = len(order) - sizes
    return Split(
        labels=labels,
        fold=fold,
        held_out=held_out,
        held_out_starts=held_out_starts,
        unused=np.flatnonzero(fold == UNUSED),
        layered=layered,
        order=order,
        position=position,
        starts=starts,
        basis=basis,
        inverse=np.ascontiguousarray(inverse),
        training_size=training_size,
        freedom=training_size - estimable.sum(axis=1),
    )


def training_rows(split: Split, fold: int) -> np.ndarray:
    """An (observation) mask."""
    return (split.fold != fold) & (split.fold != UNUSED)


@inline_kernel
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inline_kernel
def training_sums(split: Split, first: np.ndarray, second: np.ndarray, total: float, out: np.ndarray) -> None:
    """Each fold's `total` less its held-out rows' products, for two (position) vectors."""
    for segment in range(len(split.starts) - 1):
        start, stop = split.starts[segment], split.starts[segment + 1]
        left, right = first[start:stop], second[start:stop]
        if not split.layered:
            out[segment] = total - dot(left, right)
        elif segment == 0:
            for fold in range(len(left)):
                out[fold] = total - left[fold] * right[fold]
        else:
            for fold in range(len(left)):
                out[fold] -= left[fold] * right[fold]
