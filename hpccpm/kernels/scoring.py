"""How well predictions match a target, with sites and covariates taken out."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import inner_kernel, summing_kernel
from hpccpm.kernels.ranks import average_ranks
from hpccpm.kernels.splits import dot

METRICS = ("r", "spearman", "q2", "mae")
FLAT = 1e-20
"""A variable with less than this share of its sum of squares left is explained by the nuisance."""
ROWS_AT_ONCE = 64


class Nuisance(NamedTuple):
    site: np.ndarray
    """(observation) numbered from 0; no rows where scores are pooled"""
    site_share: np.ndarray
    """(site) one over its number of observations"""
    basis: np.ndarray
    """(term, observation) orthonormal, spanning the covariates once centred within site"""
    rank_basis: np.ndarray
    """The same for the covariates' ranks."""


def make_nuisance(
    size: int, site: np.ndarray | None = None, covariates: np.ndarray | None = None
) -> Nuisance:
    counts = np.empty(0) if site is None else np.bincount(site)
    codes = counts if site is None else (np.cumsum(counts > 0) - 1)[site]
    nuisance = Nuisance(
        codes.astype(np.uint32), 1 / counts[counts > 0], np.empty((0, size)), np.empty((0, size))
    )
    if covariates is None:
        return nuisance
    columns = np.array(covariates.T, np.float64, order="C")
    rank_basis, basis = (_orthonormalise(each, nuisance) for each in (average_ranks(columns), columns))
    return nuisance._replace(basis=basis, rank_basis=rank_basis)


def adjusted(values: np.ndarray, nuisance: Nuisance) -> np.ndarray:
    """Residuals, along the last axis, after the mean, the site means and the covariates."""
    rows = np.array(values, np.float64, order="C").reshape(-1, values.shape[-1])
    _adjust_rows(rows, nuisance)
    return rows.reshape(values.shape)


def score(predictions: np.ndarray, observed: np.ndarray, nuisance: Nuisance, auc: bool = False) -> np.ndarray:
    """(target, model, metric) from (target, model, observation) and (target, observation).

    The correlations are partial. `q2` and `mae` are of errors, less their site's mean if there are sites.
    With `auc`, that comes last: for the higher of two values, on adjusted predictions.
    """
    scores = np.empty((*predictions.shape[:2], len(METRICS) + auc))
    step = max(1, ROWS_AT_ONCE // predictions.shape[1])
    for start in range(0, len(scores), step):
        batch = slice(start, start + step)
        guess, truth = (np.require(each[batch], np.float64, ["C", "W"]) for each in (predictions, observed))
        _score(guess, truth, average_ranks(guess), average_ranks(truth), nuisance, scores[batch])
        if auc:
            # A Freedman-Lane target is no longer two values, and takes the nearer one's group.
            higher = 2 * truth > truth.min(axis=1, keepdims=True) + truth.max(axis=1, keepdims=True)
            scores[batch, :, -1] = area_under_curve(adjusted(guess, nuisance), higher[:, None])
    return scores


def area_under_curve(values: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Mann and Whitney's U over its maximum, along the last axis; 0.5 where a class is absent."""
    cases = positive.sum(axis=-1)
    pairs = cases * (positive.shape[-1] - cases)
    wins = (average_ranks(values) * positive).sum(axis=-1) - cases * (cases + 1) / 2
    return np.where(pairs > 0, wins / np.maximum(pairs, 1), 0.5)


@inner_kernel
def _centre(values: np.ndarray, nuisance: Nuisance, means: np.ndarray) -> float:
    """Subtract site means, or the mean, in place. Return the earlier sum of squares about one value."""
    pivot, total, squares = values[0], 0.0, 0.0
    for i in range(len(values)):
        values[i] -= pivot
        total, squares = total + values[i], squares + values[i] ** 2
    if len(nuisance.site):
        for site in range(len(means)):
            means[site] = 0.0
        for i in range(len(values)):
            means[nuisance.site[i]] += values[i]
        for site in range(len(means)):
            means[site] *= nuisance.site_share[site]
        for i in range(len(values)):
            values[i] -= means[nuisance.site[i]]
    else:
        for i in range(len(values)):
            values[i] -= total / len(values)
    return squares


@inner_kernel
def _adjust(values: np.ndarray, nuisance: Nuisance, basis: np.ndarray, means: np.ndarray) -> float:
    """Take the nuisance out in place, and return the norm of what is left."""
    before = _centre(values, nuisance, means)
    for index in range(len(basis)):
        term = basis[index]
        weight = dot(term, values)
        for i in range(len(values)):
            values[i] -= weight * term[i]
    after = dot(values, values)
    if after > FLAT * before or np.isnan(after):
        return np.sqrt(after)
    for i in range(len(values)):
        values[i] = 0.0
    return 0.0


@summing_kernel
def _orthonormalise(rows: np.ndarray, nuisance: Nuisance) -> np.ndarray:
    """Gram-Schmidt, in place. A row that the sites and earlier rows explain is dropped."""
    means, kept = np.empty(len(nuisance.site_share)), 0
    for index in range(len(rows)):
        row = rows[index]
        norm = _adjust(row, nuisance, rows[:kept], means)
        if norm > 0:
            for i in range(len(row)):
                rows[kept, i] = row[i] / norm
            kept += 1
    return rows[:kept]


@summing_kernel
def _adjust_rows(rows: np.ndarray, nuisance: Nuisance) -> None:
    means = np.empty(len(nuisance.site_share))
    for index in range(len(rows)):
        _adjust(rows[index], nuisance, nuisance.basis, means)


@summing_kernel
def _score(
    predictions: np.ndarray,
    observed: np.ndarray,
    prediction_ranks: np.ndarray,
    observed_ranks: np.ndarray,
    nuisance: Nuisance,
    scores: np.ndarray,
) -> None:
    means, error = np.empty(len(nuisance.site_share)), np.empty(observed.shape[1])
    for target in range(len(observed)):
        truth, truth_ranks = observed[target].copy(), observed_ranks[target]
        _centre(truth, nuisance, means)
        total = dot(truth, truth)
        truth_norm = _adjust(truth, nuisance, nuisance.basis, means)
        truth_rank_norm = _adjust(truth_ranks, nuisance, nuisance.rank_basis, means)
        for model in range(predictions.shape[1]):
            guess, ranks = predictions[target, model].copy(), prediction_ranks[target, model]
            for i in range(len(error)):
                error[i] = guess[i] - observed[target, i]
            if len(nuisance.site):
                _centre(error, nuisance, means)
            absolute = 0.0
            for i in range(len(error)):
                absolute += abs(error[i])
            norms = truth_norm * _adjust(guess, nuisance, nuisance.basis, means)
            rank_norms = truth_rank_norm * _adjust(ranks, nuisance, nuisance.rank_basis, means)
            scores[target, model, 0] = dot(guess, truth) / norms if norms else 0.0
            scores[target, model, 1] = dot(ranks, truth_ranks) / rank_norms if rank_norms else 0.0
            scores[target, model, 2] = 1 - dot(error, error) / total if total else 0.0
            scores[target, model, 3] = absolute / len(error)
