"""Selecting and scoring networks over trials, as work for the engine."""

from dataclasses import dataclass

import numpy as np

from hpccpm import engine
from hpccpm.analyses.trial_design import TrialDesign
from hpccpm.kernels.edges import Edges, edge_major
from hpccpm.kernels.held_out import held_out_strengths
from hpccpm.kernels.scoring import adjusted
from hpccpm.kernels.selection import Selection, critical_r, select, selected
from hpccpm.kernels.splits import TRAINING, Split, make_split, training_rows
from hpccpm.kernels.targets import prepare_targets
from hpccpm.sampling.randomness import random_keys

BLOCK, SMALLEST_BLOCK = 256, 64


@dataclass(frozen=True)
class TrialStudy:
    design: TrialDesign
    deviations: np.ndarray
    """(edge, trial) from the stratum's mean, which a missing edge takes"""
    means: np.ndarray
    """(edge, stratum)"""
    threshold: float
    validations: tuple[str, ...]
    published: bool
    """Select on raw edges, as if trials were independent."""

    def edges(self, rows: np.ndarray, raw: bool) -> Edges:
        values = self.deviations if len(rows) == self.deviations.shape[1] else self.deviations.take(rows, 1)
        if raw:
            values = values + self.means.take(self.design.stratum[rows], 1)
        return Edges(values, np.zeros(len(values) + 1, np.int64), np.empty(0, np.int32))

    def select(
        self, edges: Edges, rows: np.ndarray, fold: np.ndarray, targets: np.ndarray
    ) -> tuple[Split, Selection]:
        """Edges whose correlation with each target, given the strata, passes the threshold in each fold."""
        split = make_split(fold[rows])
        freedom = split.freedom
        if not self.published:
            targets, stratum = adjusted(targets, self.design.nuisance), self.design.stratum[rows]
            means = [len(np.unique(stratum[training_rows(split, each)])) for each in range(len(freedom))]
            freedom = split.training_size - means
        prepared = prepare_targets(targets[:, rows], split)
        return split, select(edges, split, prepared, critical_r(self.threshold, freedom)[None])[0]

    def parts(self, validation: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """The rows of each separate cross-validation, with every trial's fold."""
        design = self.design
        if validation == "across":
            return [(np.arange(len(design.target)), design.family)]
        return [(np.flatnonzero(design.subject == each), design.fold) for each in np.unique(design.subject)]

    def effects(self, validation: str, targets: np.ndarray) -> np.ndarray:
        """(target, subject) correlations of held-out scores with the targets that selected the edges."""
        scores = np.empty(targets.shape)
        for rows, fold in self.parts(validation):
            edges = self.edges(rows, self.published)
            strengths = held_out_strengths(edges, *self.select(edges, rows, fold, targets))
            scores[:, rows] = strengths[:, 0] - strengths[:, 1]
        return self.design.effects(scores, targets)


def split_edges(fc: np.ndarray, rows: np.ndarray, stratum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`TrialStudy`'s deviations and means. An edge that a stratum lacks takes its mean over all trials."""
    deviations = edge_major(fc, rows).values
    overall, means = deviations.mean(axis=1), np.empty((len(deviations), stratum.max() + 1), np.float32)
    for each in range(means.shape[1]):
        values = fc[rows[stratum == each]].astype(np.float64)
        count = np.isfinite(values).sum(axis=0)
        mean = np.where(count, np.nansum(values, axis=0) / np.maximum(count, 1), overall)
        deviations[:, stratum == each], means[:, each] = np.nan_to_num(values - mean).T, mean
    return deviations, means


def observe(shared: engine.Shared) -> engine.Arrays:
    """By validation: raw `strength`, `size`, `r` and selection `frequency`. Also the whole `network`."""
    count = len(shared.data.validations)
    return engine.run(engine.Work("folds", count, _observe, block_size=1), shared)


def _observe(study: TrialStudy, units: range) -> engine.Arrays:
    target, total, results = study.design.target[None], len(study.deviations), []
    everyone = np.arange(target.size)
    for validation in study.validations[units.start : units.stop]:
        strength, size = np.empty((2, 2, target.size))
        votes, folds = np.zeros((2, total)), 0
        for rows, fold in study.parts(validation):
            split, selection = study.select(study.edges(rows, study.published), rows, fold, target)
            strength[:, rows] = held_out_strengths(study.edges(rows, True), split, selection, False)[0]
            folds += len(split.labels)
            for sign in range(2):
                edge, mask = selected(selection, sign, len(split.labels))
                votes[sign, edge] += mask.sum(axis=1)
                size[sign, rows] = mask.sum(axis=0)[split.fold]
        results.append((strength, size.astype(int), votes / folds, study.effects(validation, target)[0]))
    arrays = dict(
        zip(("strength", "size", "frequency", "r"), map(np.array, zip(*results, strict=True)), strict=True)
    )
    arrays["network"] = np.zeros((int(units.start == 0), 2, total), bool)
    if units.start == 0:
        edges = study.edges(everyone, study.published)
        _, selection = study.select(edges, everyone, np.full(target.size, TRAINING), target)
        for sign in range(2):
            arrays["network"][0, sign, selected(selection, sign, 1)[0]] = True
    return arrays


def family_signs(design: TrialDesign, flips: range) -> np.ndarray:
    """(flip, trial): -1 for the families whose conditions change places, and otherwise 1."""
    keys = random_keys(design.seed, "sign flips", flips, design.family.max() + 1)
    return np.where(keys >> 63, -1.0, 1.0)[:, design.family]


def retrained_null(shared: engine.Shared, validation: str, count: int, observed: float) -> np.ndarray:
    """(resample, subject) effects with edges selected anew: after permuting within, and flipping across."""
    name, function = ("permutations", _permute) if validation == "within" else ("sign flips", _flip)
    headline = engine.Headline(f"mean r {validation} participants", "mean", (), observed)
    return engine.run(engine.Work(name, count, function, BLOCK, SMALLEST_BLOCK, headline=headline), shared)[
        "r"
    ]


def _permute(study: TrialStudy, permutations: range) -> engine.Arrays:
    r = study.effects("within", study.design.permuted(permutations))
    return {"r": r, "mean": r.mean(axis=1)}


def _flip(study: TrialStudy, flips: range) -> engine.Arrays:
    r = study.effects("across", study.design.target * family_signs(study.design, flips))
    return {"r": r, "mean": r.mean(axis=1)}


def fixed_null(design: TrialDesign, scores: np.ndarray, count: int) -> engine.Arrays:
    """(resample, subject) effects of scores that stay as they are, with targets `permuted` or `flipped`."""
    work = engine.Work("permutations of fixed scores", count, _rescore, BLOCK, SMALLEST_BLOCK)
    return engine.run(work, (design, scores))


def _rescore(data: tuple[TrialDesign, np.ndarray], resamples: range) -> engine.Arrays:
    design, scores = data
    return {
        "permuted": design.effects(scores, design.permuted(resamples)),
        "flipped": design.effects(scores, design.target * family_signs(design, resamples)),
    }
