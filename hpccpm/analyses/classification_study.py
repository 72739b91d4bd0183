"""Classification as work for the engine: what workers hold, and what each task computes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from hpccpm import engine
from hpccpm.analyses.classification_confounds import Confounds
from hpccpm.analyses.classification_scores import METRICS, ClassScorer, headline
from hpccpm.analyses.cpm_study import add_by_name
from hpccpm.kernels import slr
from hpccpm.kernels.edges import Edges, imputed_rows
from hpccpm.kernels.method import Method
from hpccpm.kernels.model import fold_edges
from hpccpm.kernels.splits import TRAINING, make_split
from hpccpm.kernels.thresholds import select_in_folds
from hpccpm.sampling.folds import Folds
from hpccpm.sampling.permutations import PermutedTargets
from hpccpm.sampling.randomness import random_keys

TASK_SECONDS = 2.0
TASK_VALUES = 2_000_000
"""Logits, or values of random edges, that a task may hold at once."""


@dataclass(frozen=True)
class Study:
    edges: Edges
    """Those that the classifier may use."""
    pool: Edges | None
    """Those that random sets are drawn from."""
    labels: np.ndarray
    """(observation) 1.0 for the positive class"""
    positive: float
    """The positive class, as `permuted` and `folds` code it."""
    folds: Folds
    confounds: Confounds
    selection: Method | None
    method: slr.Method
    scorer: ClassScorer
    permuted: PermutedTargets | None
    seed: int

    @property
    def fits(self) -> list[tuple[int, int]]:
        """The repeat and fold of each fit in one cross-validation."""
        return [
            (repeat, number)
            for repeat, fold in enumerate(self.folds.fold)
            for number in range(fold.max() + 1)
        ]

    @property
    def width(self) -> int:
        """About how many edges go into a fit."""
        return ceil(len(self.edges.values) * (self.selection.thresholds[0] if self.selection else 1))

    @property
    def fit_seconds(self) -> float:
        """A rough figure, for dividing the work."""
        size, width = len(self.labels), self.width + 1
        return 1e-4 + 3e-8 * size * width * (1 + min(size, width) / 130) * (
            5 if self.method == "laplace" else 1
        )


def _select(study: Study, fold: np.ndarray, labels: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Each held-out fold's number, and the edges that its training rows choose for each row of `labels`."""
    assert study.selection is not None
    split, terms = make_split(fold), study.confounds.terms
    selection, skipped = select_in_folds(
        study.edges, split, terms if terms.size else None, labels, study.selection
    )
    networks = [fold_edges(selection, draw, len(split.labels)) for draw in range(len(labels))]
    for place, number in enumerate(split.labels.tolist()):
        if skipped[:, place].any() and len(split.labels) > 1:
            yield from _select(study, np.where(fold == number, fold, TRAINING), labels)
        else:
            yield number, [np.sort(edge[mask[:, place]]) for edge, _, mask in networks]


def _features(
    study: Study, fold: np.ndarray, numbers: Sequence[int], labels: np.ndarray
) -> Iterator[tuple[int, list[np.ndarray]]]:
    if study.selection and len(numbers):
        return _select(study, np.where(np.isin(fold, numbers), fold, TRAINING), labels)
    every = [np.arange(len(study.edges.values))] * len(labels)
    return ((number, every) for number in numbers)


def _fit(study: Study, chosen: np.ndarray, training: np.ndarray) -> tuple[slr.Model, np.ndarray]:
    """The model of the real labels, whose features are numbered as the study's edges, and held-out logits."""
    values = imputed_rows(study.edges, chosen, training, np.arange(len(training)))
    train, test = np.flatnonzero(training), np.flatnonzero(~training)
    basis = study.confounds.basis(train)
    model, logits = slr.fit(values, np.arange(len(chosen)), study.labels, train, test, basis, study.method)
    return model._replace(features=chosen[model.features]), logits


def _observe(study: Study, units: range) -> engine.Arrays:
    """The units are `study.fits`, then the whole sample. Each adds to arrays that are otherwise zero."""
    (repeats, size), count, fits = study.folds.fold.shape, len(study.edges.values), study.fits
    logits, sizes = np.zeros((repeats, size)), np.zeros((2, repeats, study.folds.fold.max() + 1), np.int64)
    votes, weights = np.zeros((2, count), np.int64), np.zeros(count)
    for repeat, fold in enumerate(study.folds.fold):
        numbers = [number for each, number in fits[units.start : units.stop] if each == repeat]
        for number, (chosen,) in _features(study, fold, numbers, study.labels[None]):
            model, logits[repeat, fold == number] = _fit(study, chosen, fold != number)
            sizes[:, repeat, number] = len(chosen), len(model.features)
            votes[(model.weights < 0).astype(int), model.features] += 1
            weights[model.features] += model.weights
    arrays = {"logits": logits, "sizes": sizes, "votes": votes, "weights": weights}
    if len(fits) in units:
        ((_, (chosen,)),) = _features(study, np.full(size, TRAINING), [0], study.labels[None])
        model, _ = _fit(study, chosen, np.ones(size, bool))
        arrays |= {f"model_{name}": np.asarray(value) for name, value in model._asdict().items()}
    return arrays


def observe(shared: engine.Shared) -> engine.Arrays:
    """`logits` (repeat, observation), `sizes` (offered or kept, repeat, fold), `votes` (sign, edge),
    `weights` (edge) summed over folds, and the fields of the whole sample's `Model` as `model_*`."""
    study = shared.data
    most = ceil(TASK_SECONDS / study.fit_seconds)
    work = engine.Work("folds", len(study.fits) + 1, _observe, most, ceil(most / 50), reduce=add_by_name)
    return engine.run(work, shared)


def _predict(
    study: Study,
    edges: Edges,
    chosen: np.ndarray,
    sets: np.ndarray,
    labels: np.ndarray,
    training: np.ndarray,
    basis: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """One fit for each row of `labels` and of `sets`, which holds positions in `chosen`."""
    values = imputed_rows(edges, chosen, training, np.arange(len(training)))
    return slr.predict_each(
        values, sets, labels, np.flatnonzero(training), np.flatnonzero(~training), basis, study.method
    )


def _share(fold: np.ndarray, repeat: int, part: int, parts: int) -> list[int]:
    """The folds of one repeat that fall to one part."""
    count = int(fold.max()) + 1
    return [number for number in range(count) if (repeat * count + number) % parts == part]


def _permute(study: Study, permutations: range, part: int, *, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """(permutation, repeat, observation) logits of one part's folds, and (permutation, repeat) edges kept."""
    assert study.permuted is not None
    targets, redraw = study.permuted(permutations), study.folds.redraw
    labels = (targets == study.positive).astype(np.float64)
    logits = np.zeros((len(labels), *study.folds.fold.shape))
    kept, draws = np.zeros(logits.shape[:2]), np.arange(len(labels))
    batches = (
        ((each, redraw(targets[each[0]])) for each in draws[:, None])
        if redraw
        else [(draws, study.folds.fold)]
    )
    for batch, folds in batches:
        for repeat, fold in enumerate(folds):
            for number, features in _features(study, fold, _share(fold, repeat, part, parts), labels[batch]):
                training = fold != number
                basis, test = study.confounds.basis(np.flatnonzero(training)), np.flatnonzero(~training)
                alike = batch[:, None] if study.selection else [batch]
                for each, chosen in zip(alike, features, strict=False):
                    sets = np.tile(np.arange(len(chosen)), (len(each), 1))
                    found, sizes = _predict(study, study.edges, chosen, sets, labels[each], training, basis)
                    logits[each[:, None], repeat, test] = found
                    kept[each, repeat] += sizes
    return logits, kept


def _score_permutations(study: Study, permutations: range, parts: list[Any]) -> engine.Arrays:
    assert study.permuted is not None
    return _score(study, study.permuted(permutations)[:, None] == study.positive, parts)


def _score(study: Study, labels: np.ndarray, parts: list[Any]) -> engine.Arrays:
    logits, kept = map(sum, zip(*parts, strict=True))
    return {"score": study.scorer(np.asarray(logits), labels, np.equal(kept, 0)).mean(axis=1)}


def random_edges(seed: int, number: int, total: int, size: int) -> np.ndarray:
    """The first `size` of `total` edges in one random order, so that a smaller set is part of a larger."""
    keys = random_keys(seed, "edge sets", range(number, number + 1), total)[0]
    first = np.argpartition(keys, size - 1)[:size]
    return first[np.argsort(keys[first])]


def _draw(
    study: Study, numbers: range, part: int, *, parts: int, sizes: Sequence[Sequence[int]]
) -> tuple[np.ndarray, np.ndarray]:
    """As `_permute`, for random sets of as many edges as each (repeat, fold) was given."""
    assert study.pool is not None
    drawn = np.array(
        [random_edges(study.seed, each, len(study.pool.values), np.max(sizes)) for each in numbers]
    )
    labels = np.tile(study.labels, (len(numbers), 1))
    logits = np.zeros((len(numbers), *study.folds.fold.shape))
    kept = np.zeros(logits.shape[:2])
    for repeat, fold in enumerate(study.folds.fold):
        for number in _share(fold, repeat, part, parts):
            training, chosen = fold != number, drawn[:, : sizes[repeat][number]]
            sets, basis = (
                np.arange(chosen.size).reshape(chosen.shape),
                study.confounds.basis(np.flatnonzero(training)),
            )
            found, counts = _predict(study, study.pool, chosen.flatten(), sets, labels, training, basis)
            logits[:, repeat, ~training] = found
            kept[:, repeat] += counts
    return logits, kept


def _score_sets(study: Study, numbers: range, parts: list[Any]) -> engine.Arrays:
    return _score(study, study.labels, parts)


def _null(
    shared: engine.Shared, name: str, count: int, function: Any, merge: Any, scores: np.ndarray, held: int
) -> np.ndarray:
    """A resample's folds are split among tasks where they would take too long for one."""
    if not count:
        return np.empty((0, len(METRICS)))
    study = shared.data
    fits = len(study.fits)
    seconds = fits * study.fit_seconds
    if study.selection and study.folds.redraw and function is _permute:
        seconds += 2e-9 * study.edges.values.size * (3 + len(study.confounds.is_site)) * len(study.folds.fold)
    parts = min(fits, ceil(seconds / (5 * TASK_SECONDS)))
    most = max(1, min(int(2 * TASK_SECONDS / seconds), TASK_VALUES // (held * len(study.labels))))
    function = partial(function, parts=parts)
    work = engine.Work(
        name, count, function, most, ceil(most / 20), parts=parts, merge=merge, headline=headline(scores)
    )
    return engine.run(work, shared)["score"]


def label_null(shared: engine.Shared, count: int, scores: np.ndarray) -> np.ndarray:
    """(permutation, metric)"""
    return _null(
        shared, "permutations", count, _permute, _score_permutations, scores, len(shared.data.folds.fold)
    )


def edge_set_null(shared: engine.Shared, count: int, scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(edge set, metric)"""
    draw = partial(_draw, sizes=sizes.tolist())
    return _null(shared, "random edge sets", count, draw, _score_sets, scores, len(sizes) + int(sizes.max()))
