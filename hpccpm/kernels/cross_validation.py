"""CPM from edges to held-out predictions, for a block of targets at once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpccpm.kernels.edges import Edges, edge_major, take_edges
from hpccpm.kernels.lesions import Lesions, predict_lesioned
from hpccpm.kernels.method import Design, Method
from hpccpm.kernels.model import Model, edge_weights, fold_edges, fold_features, predict_by_ridge
from hpccpm.kernels.moments import FoldScaling, fold_scaling
from hpccpm.kernels.regression import COVARIATE_MODELS, MODELS, make_regression, predict
from hpccpm.kernels.scoring import adjusted, make_nuisance
from hpccpm.kernels.selection import Selection, entry_networks, sort_entries
from hpccpm.kernels.splits import TRAINING, UNUSED, Split, make_split, training_rows
from hpccpm.kernels.thresholds import select_in_folds
from hpccpm.kernels.transforms import fit_transform

PREDICTIONS_AT_ONCE = 1_000_000


class Fit(NamedTuple):
    """Everything is zero outside the folds that were run, so that the fits of different folds add up."""

    predictions: np.ndarray
    """(target, variant, model, observation). The variants are the intact connectome, then any lesions."""
    observed: np.ndarray
    """(target, observation) on the scale of the predictions"""
    sizes: np.ndarray
    """(target, variant, fold, sign) the number of edges selected"""
    choice: np.ndarray
    """(target, fold) which of the method's candidates was used"""
    votes: sparse.csr_array
    """(target x sign, edge) the number of folds that select each edge of the intact connectome"""


def add_fits(first: Fit, second: Fit) -> Fit:
    return Fit(*(left + right for left, right in zip(first, second, strict=True)))


class Task(NamedTuple):
    edges: Edges
    design: Design
    method: Method
    lesions: Lesions | None = None
    tune: bool = True
    """Choose among the method's candidates. Otherwise each of them is a variant."""
    count_votes: bool = False


def stack_fits(fits: Iterable[Fit]) -> Fit:
    """Join the fits of different targets."""
    first, *rest = fits
    if not rest:
        return first
    *arrays, votes = zip(first, *rest, strict=True)
    return Fit._make([*map(np.vstack, arrays), sparse.vstack(votes)])


def cross_validate(task: Task, fold: np.ndarray, targets: np.ndarray, only: range | None = None) -> Fit:
    """Predict each fold, or `only` some, from the other rows. `targets` is (target, observation)."""
    return stack_fits(fit_in_batches(task, fold, targets, only))


def fit_in_batches(
    task: Task, fold: np.ndarray, targets: np.ndarray, only: range | None = None
) -> Iterator[Fit]:
    """Edges are selected for all the targets at once. Predictions follow for as many as the cache holds."""
    count = fold.max() + 1
    only = range(count) if only is None else only

    def holding_out(labels: Sequence[int]) -> Iterator[Fit]:
        return _fit_folds(task, np.where(np.isin(fold, labels) | (fold < 0), fold, TRAINING), count, targets)

    if task.lesions and not task.method.edge_by_edge:
        yield _rerun_for_each_lesion(task, task.lesions, fold, targets, only)
    elif task.method.fold_by_fold:
        yield reduce(add_fits, (stack_fits(holding_out([label])) for label in only))
    else:
        yield from holding_out(only)


def _rerun_for_each_lesion(
    task: Task, lesions: Lesions, fold: np.ndarray, targets: np.ndarray, only: range
) -> Fit:
    """Where one edge's fate depends on the others, removing some means selecting again."""
    fits = []
    for usable in lesions.usable():
        edges = take_edges(task.edges, usable) if usable.any() else edge_major(np.zeros((len(fold), 1)))
        fits.append(cross_validate(task._replace(edges=edges, lesions=None), fold, targets, only))
    return fits[0]._replace(
        predictions=np.hstack([fit.predictions for fit in fits]), sizes=np.hstack([fit.sizes for fit in fits])
    )


def _fit_folds(task: Task, fold: np.ndarray, count: int, targets: np.ndarray) -> Iterator[Fit]:
    edges, design, method = task[:3]
    split = make_split(fold, design.covariates)
    transformed, selection, choice, skipped = _select(task, split, targets)
    scaling = fold_scaling(edges, split if method.residual_edges else make_split(fold), method.standardize)
    networks = (len(selection.starts) - 1) // len(targets)
    variants = task.lesions.variants if task.lesions else networks // 2
    step = max(1, PREDICTIONS_AT_ONCE // (variants * len(MODELS) * len(fold)))
    for start in range(0, len(targets), step):
        batch = slice(start, start + step)
        starts = selection.starts[start * networks : (start + step) * networks + 1]
        entries = slice(starts[0], starts[-1])
        own, size = (
            Selection(starts - starts[0], selection.edge[entries], selection.folds[entries]),
            len(choice[batch]),
        )
        predictions, sizes = _predict(task, split, scaling, transformed[batch], own, choice[batch], variants)
        fit = Fit(
            predictions,
            transformed[batch] * (fold >= 0),
            np.zeros((*sizes.shape[:2], count, 2), np.int64),
            np.zeros((size, count), np.int64),
            _votes(own if task.count_votes else None, (2 * size, len(edges.values))),
        )
        fit.sizes[:, :, split.labels], fit.choice[:, split.labels] = sizes, choice[batch]
        for number in np.flatnonzero(skipped[batch].any(axis=0)):
            fit = _redo_alone(
                task, fit, fold, split.fold == number, targets[batch], np.flatnonzero(skipped[batch, number])
            )
        yield fit


def _redo_alone(
    task: Task, fit: Fit, fold: np.ndarray, held_out: np.ndarray, targets: np.ndarray, which: np.ndarray
) -> Fit:
    """Fill in a fold that selected nothing for some targets, as it holds nearly all their variance."""
    alone = np.where(held_out | (fold < 0), fold, TRAINING)
    redone = stack_fits(_fit_folds(task, alone, fit.sizes.shape[2], targets[which]))
    fit.predictions[which] = np.where(held_out, redone.predictions, fit.predictions[which])
    fit.sizes[which] += redone.sizes
    networks = sparse.eye_array(2 * len(targets), dtype=int, format="csc")[
        :, (2 * which[:, None] + [0, 1]).ravel()
    ]
    return fit._replace(votes=fit.votes + networks @ redone.votes)


def _votes(selection: Selection | None, shape: tuple[int, int]) -> sparse.csr_array:
    if selection is None:
        return sparse.csr_array(shape, dtype=int)
    votes = np.bitwise_count(selection.folds).sum(axis=1, dtype=int)
    return sparse.csr_array((votes, (entry_networks(selection), selection.edge)), shape=shape)


def _select(
    task: Task, split: Split, targets: np.ndarray
) -> tuple[np.ndarray, Selection, np.ndarray, np.ndarray]:
    """The transformed targets, their selection, each fold's candidate, and the folds that were skipped."""
    method = task.method
    if method.transform:
        targets = fit_transform(method.transform, targets, training_rows(split, 0))
    selection, skipped = select_in_folds(task.edges, split, task.design.covariates, targets, method)
    choice = np.zeros(skipped.shape, np.int64)
    if task.tune and method.candidates > 1:
        for fold in range(len(split.labels)):
            choice[:, fold] = _best_candidates(task, training_rows(split, fold), targets)
        levels, network = len(method.thresholds), entry_networks(selection)
        level = choice // (method.candidates // levels)
        used = np.packbits(level[:, None] == np.arange(levels)[:, None], axis=2, bitorder="little")
        folds = selection.folds & used.reshape(len(targets) * levels, -1)[network // 2]
        kept, merged = folds.any(axis=1), network // (2 * levels) * 2 + network % 2
        selection = sort_entries(merged[kept], selection.edge[kept], folds[kept], 2 * len(targets))
    return targets, selection, choice, skipped


def _best_candidates(task: Task, training: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each target, the candidate whose combined model has the highest r over inner folds."""
    design, method = task.design, task.method
    assert design.inner_order is not None
    fold = np.full(len(training), UNUSED)
    fold[training] = np.unique(design.inner_order[training], return_inverse=True)[1] % method.inner_folds
    fit = cross_validate(Task(task.edges, design, replace(method, transform=None), tune=False), fold, targets)
    site, covariates = design.site, design.covariates if method.partial_scores else None
    nuisance = make_nuisance(
        training.sum(), *(None if each is None else each[training] for each in (site, covariates))
    )
    guess = adjusted(fit.predictions[:, :, MODELS.index("combined")].compress(training, axis=2), nuisance)
    norms = np.linalg.norm(guess, axis=2)
    merit = np.einsum("tvo,to->tv", guess, adjusted(targets[:, training], nuisance)) / np.where(
        norms > 0, norms, 1
    )
    return np.argmax(merit * fit.sizes.any(axis=(2, 3)), axis=1)


def _predict(
    task: Task,
    split: Split,
    scaling: FoldScaling,
    targets: np.ndarray,
    selection: Selection,
    choice: np.ndarray,
    variants: int,
) -> tuple[np.ndarray, np.ndarray]:
    edges, design, method = task[:3]
    if method.ridge:
        every = np.broadcast_to(method.ridge, (*choice.shape, len(method.ridge)))
        penalties = (
            np.take_along_axis(every, choice[..., None] % len(method.ridge), axis=2) if task.tune else every
        )
        return predict_by_ridge(edges, selection, split, design, targets, method, penalties)
    models = len(MODELS) + len(COVARIATE_MODELS) * (design.covariates is not None)
    predictions = np.zeros((len(targets), variants, models, targets.shape[1]))
    sizes = np.zeros((len(targets), variants, len(split.labels), 2), np.int64)
    regression = make_regression(split, method.residual_edges)
    arguments = (
        edges,
        scaling,
        selection,
        regression,
        np.require(targets, np.float64, ["C", "W"]),
        predictions,
        sizes,
    )
    if task.lesions:
        predict_lesioned(*arguments, task.lesions)
    else:
        predict(*arguments)
    return predictions, sizes


def fit_model(task: Task, used: np.ndarray, target: np.ndarray) -> tuple[Model, int]:
    """Train on all the `used` rows. Also return which of the method's candidates was chosen."""
    split, method = make_split(np.where(used, TRAINING, UNUSED), task.design.covariates), task.method
    targets, selection, choice, _ = _select(task, split, target[None])
    edge, positive, _ = fold_edges(selection, 0, 1)
    features, mean = fold_features(task.edges, edge, split, 0, method), targets[0, used].mean()
    penalty = np.array([method.ridge[choice.item() % len(method.ridge)]] if method.ridge else [])
    total = len(task.edges.values)
    model = Model(np.zeros((2, total), bool), np.zeros(total), np.zeros((len(MODELS), total)), float(mean))
    model.network[:, edge], model.mean[edge] = [positive, ~positive], features.mean
    weights = edge_weights(features.plain[:, used], positive, targets[0, used] - mean, penalty)
    model.weight[:, edge] = weights[0] * features.scale
    return model, choice.item()
