"""CPM as work for the engine: what workers hold, how it is divided, and what each task computes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from hpccpm import engine
from hpccpm.analyses.scores import Scorer
from hpccpm.kernels.cross_validation import Fit, Task, add_fits, fit_in_batches, fit_model, stack_fits
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.lesions import Lesions
from hpccpm.kernels.method import Design, Method
from hpccpm.kernels.regression import MODELS
from hpccpm.kernels.splits import MANY_FOLDS, UNUSED
from hpccpm.sampling.folds import Folds
from hpccpm.sampling.permutations import PermutedTargets

LARGEST_BLOCK, SMALLEST_BLOCK = 512, 64
"""Permutations. Preparing the edges costs as much as about 40, and more than 512 leave the cache."""
TASK_WORK = 1e11
"""Multiply-adds, or their equivalent: a few seconds on one core."""
TASK_VALUES = 16_000_000
"""Predictions, or strengths, that a task may hold at once."""


@dataclass(frozen=True)
class Outcome:
    """One target, with its own sample."""

    rows: np.ndarray
    """Its observations' positions among the study's. Only `design` is over all of the study's."""
    target: np.ndarray
    folds: Folds
    design: Design
    scorer: Scorer
    permuted: PermutedTargets | None


class Piece(NamedTuple):
    outcome: int
    repeat: int
    folds: range | None
    """None for all of them."""


@dataclass(frozen=True)
class Study:
    edges: Edges
    method: Method
    outcomes: tuple[Outcome, ...]
    lesions: Lesions | None = None
    parts: tuple[tuple[Piece, ...], ...] = ()
    """Each is one task's share of a block of permutations."""
    block_size: int = LARGEST_BLOCK

    def spread(self, outcome: Outcome, values: np.ndarray, fill: float) -> np.ndarray:
        """From an outcome's observations to the study's, along the last axis."""
        whole = np.full((*values.shape[:-1], self.edges.values.shape[1]), fill, values.dtype)
        whole[..., outcome.rows] = values
        return whole

    def task(self, outcome: Outcome, count_votes: bool = False) -> Task:
        return Task(self.edges, outcome.design, self.method, self.lesions, count_votes=count_votes)


def divide(study: Study) -> Study:
    """Choose the block size, and split the folds where one block of them all would be too large."""
    (edges, size), method = study.edges.values.shape, study.method
    variants = max(method.candidates, study.lesions.variants if study.lesions else 1)
    most_folds = max(outcome.folds.fold.max() + 1 for outcome in study.outcomes)
    # Predictions are scored as they come, unless other folds' must be added to them first.
    kept = not method.edge_by_edge or method.fold_by_fold or 4 * most_folds * size > TASK_VALUES
    largest = max(1, min(LARGEST_BLOCK, TASK_VALUES // (size * (8 + 4 * variants * kept))))
    pieces, costs = [], []
    for index, outcome in enumerate(study.outcomes):
        for repeat, fold in enumerate(outcome.folds.fold):
            count = int(fold.max()) + 1
            # Counted in products over all rows. Where each fold has its own, splitting repeats no work.
            own = method.fold_by_fold + (method.candidates > 1) * method.inner_folds + 5 * bool(method.ridge)
            shared = 2 + 2 * (count > MANY_FOLDS) + count * size * variants / (200 * edges)
            cost = (shared + own * count) * size * edges * (50 if outcome.folds.redraw else 1)
            shares = max(ceil(4 * count * size / TASK_VALUES), ceil(bool(own) * cost * largest / TASK_WORK))
            groups = np.array_split(np.arange(count), min(shares, count))
            pieces += [
                Piece(index, repeat, range(group[0], group[-1] + 1) if shares > 1 else None)
                for group in groups
            ]
            costs += [cost / len(groups)] * len(groups)
    block_size = min(largest, max(4 * SMALLEST_BLOCK, int(TASK_WORK / sum(costs))))
    if any(outcome.folds.redraw for outcome in study.outcomes):
        block_size = min(block_size, SMALLEST_BLOCK)
    task = ((np.cumsum(costs) - costs) * block_size // TASK_WORK).tolist()
    parts = tuple(
        tuple(piece for _, piece in group)
        for _, group in groupby(zip(task, pieces, strict=True), lambda pair: pair[0])
    )
    return replace(study, parts=parts, block_size=block_size)


def fit_piece(
    study: Study, piece: Piece, permutations: range | None = None, count_votes: bool = False
) -> Fit:
    """Cross-validate permuted targets, or the real one. The fit is over the outcome's own observations."""
    return stack_fits(_fit_batches(study, piece, permutations, count_votes))


def _fit_batches(study: Study, piece: Piece, permutations: range | None, count_votes: bool) -> Iterator[Fit]:
    outcome = study.outcomes[piece.outcome]
    runs = [(outcome.folds.fold, outcome.target[None])]
    if permutations is not None:
        assert outcome.permuted is not None
        permuted, redraw = outcome.permuted(permutations), outcome.folds.redraw
        runs = [(outcome.folds.fold, permuted)]
        if redraw:
            # A splitter needs the target's own values, which a Freedman-Lane target has lost.
            labels = np.sort(outcome.target)[permuted.argsort(kind="stable").argsort()]
            runs = [(redraw(label), each[None]) for label, each in zip(labels, permuted, strict=True)]
    for folds, targets in runs:
        fold = study.spread(outcome, folds[piece.repeat], UNUSED)
        targets = study.spread(outcome, targets, outcome.target[0])
        for fit in fit_in_batches(study.task(outcome, count_votes), fold, targets, piece.folds):
            if len(outcome.rows) < len(fold):
                fit = fit._replace(
                    predictions=fit.predictions.take(outcome.rows, -1), observed=fit.observed[:, outcome.rows]
                )
            yield fit


def empty_models(sizes: np.ndarray) -> np.ndarray:
    """(..., model) from (..., fold, sign): whether the model has no edge in any fold."""
    empty = ~sizes.any(axis=-2)
    return np.concatenate([empty, empty.all(axis=-1, keepdims=True)], axis=-1)


def score_fit(scorer: Scorer, predictions: np.ndarray, observed: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(draw, variant, model, metric). Models that contain the covariates are scored with them left in."""
    scores = scorer(predictions[:, :, : len(MODELS)], observed, empty_models(sizes))
    if predictions.shape[2] == len(MODELS):
        return scores
    unadjusted = replace(scorer, covariates=None)(predictions[:, :, len(MODELS) :], observed)
    return np.concatenate([scores, unadjusted], axis=2)


def score_part(study: Study, permutations: range | None, part: int) -> list[Any]:
    """For each piece: its scores if it is a whole repeat, and otherwise its fit."""
    results: list[Any] = []
    for piece in study.parts[part]:
        fits, scorer = _fit_batches(study, piece, permutations, False), study.outcomes[piece.outcome].scorer
        results.append(
            stack_fits(fits) if piece.folds else np.vstack([score_fit(scorer, *fit[:3]) for fit in fits])
        )
    return results


def merge_scores(study: Study, permutations: range | None, parts: list[list[Any]]) -> engine.Arrays:
    """`score` is (permutation, outcome, variant, model, metric), averaged over repeats."""
    results = zip(pieces(study), (result for part in parts for result in part), strict=True)
    repeats: list[list[np.ndarray]] = [[] for _ in study.outcomes]
    for (outcome, _), group in groupby(results, lambda pair: pair[0][:2]):
        first, *rest = (result for _, result in group)
        if isinstance(first, Fit):
            first = score_fit(study.outcomes[outcome].scorer, *reduce(add_fits, rest, first)[:3])
        repeats[outcome].append(first)
    return {"score": np.stack([np.mean(scores, axis=0) for scores in repeats], axis=1)}


def pieces(study: Study) -> Iterator[Piece]:
    return (piece for part in study.parts for piece in part)


def null_scores(
    shared: engine.Shared, count: int, observed: np.ndarray, headline: engine.Headline
) -> np.ndarray:
    if not count:
        return np.empty((0, *observed.shape))
    study = shared.data
    work = engine.Work(
        "permutations",
        count,
        score_part,
        block_size=study.block_size,
        smallest_block=SMALLEST_BLOCK,
        parts=len(study.parts),
        merge=merge_scores,
        headline=headline,
    )
    return engine.run(work, shared)["score"]


def _observe(study: Study, units: range) -> engine.Arrays:
    """The units are the parts, then each outcome's whole-sample model. Arrays are named by outcome."""
    arrays: engine.Arrays = {}
    for unit in units:
        if unit >= len(study.parts):
            index = unit - len(study.parts)
            outcome = study.outcomes[index]
            used, target = (
                study.spread(outcome, *pair)
                for pair in [(np.ones(len(outcome.rows), bool), False), (outcome.target, outcome.target[0])]
            )
            model, choice = fit_model(study.task(outcome), used, target)
            fields = {**model._asdict(), "model_choice": choice}
            arrays |= {f"{name} {index}": np.asarray(value) for name, value in fields.items()}
            continue
        for piece in study.parts[unit]:
            fit = fit_piece(study, piece, count_votes=True)
            own = {
                f"{name} {piece.outcome} {piece.repeat}": value[0]
                for name, value in zip(Fit._fields, fit[:-1], strict=False)
            }
            arrays = add_by_name([arrays, own, {f"votes {piece.outcome}": fit.votes.toarray()}])
    return arrays


def add_by_name(blocks: Sequence[engine.Arrays]) -> engine.Arrays:
    total: engine.Arrays = {}
    for block in blocks:
        total |= {name: total[name] + array if name in total else array for name, array in block.items()}
    return total


def observe(shared: engine.Shared) -> list[engine.Arrays]:
    """For each real target: `Fit`'s arrays with repeats first, its `votes`, and its `Model`'s arrays."""
    study = shared.data
    work = engine.Work(
        "folds", len(study.parts) + len(study.outcomes), _observe, block_size=1, reduce=add_by_name
    )
    arrays = engine.run(work, shared)
    return [
        {name.split()[0]: array for name, array in arrays.items() if name.split()[1:] == [str(index)]}
        | {
            name: _stack([arrays[f"{name} {index} {repeat}"] for repeat in range(len(outcome.folds.fold))])
            for name in Fit._fields[:-1]
        }
        for index, outcome in enumerate(study.outcomes)
    ]


def _stack(repeats: list[np.ndarray]) -> np.ndarray:
    """Exclusions can empty one of a splitter's folds, so a repeat with fewer is padded with zeros."""
    shape = np.max([array.shape for array in repeats], axis=0)
    return np.array([np.pad(array, [(0, lacking) for lacking in shape - array.shape]) for array in repeats])
