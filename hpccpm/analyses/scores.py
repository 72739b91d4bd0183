"""Scores, intervals and p-values of predictions, for any analysis that makes some."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from hpccpm import engine
from hpccpm.engine.pvalues import max_statistic_p_value, p_value
from hpccpm.kernels.scoring import METRICS, adjusted, make_nuisance, score
from hpccpm.sampling.bootstrap import INTERVAL, Bootstrap

AT_CHANCE = {"r": 0.0, "spearman": 0.0, "auc": 0.5}
MIN_SITE_SIZE = 4


@dataclass(frozen=True)
class Scorer:
    """Scores within `site`, with correlations partial on `covariates`. Arrays are over observations."""

    site: np.ndarray | None = None
    covariates: np.ndarray | None = None
    auc: bool = False

    @property
    def metrics(self) -> list[str]:
        return [*METRICS, *["auc"] * self.auc]

    def __call__(
        self, predictions: np.ndarray, observed: np.ndarray, empty: np.ndarray | None = None
    ) -> np.ndarray:
        """(draw, ..., metric) from (draw, ..., observation) and (draw, observation).

        A model that is `empty` in every fold scores at chance. Its predictions are training means, which
        fall as the held-out value rises, and would give r = -1.
        """
        size = observed.shape[1]
        nuisance = make_nuisance(size, self.site, self.covariates)
        scores = score(predictions.reshape(len(observed), -1, size), observed, nuisance, self.auc)
        scores = scores.reshape(*predictions.shape[:-1], -1)
        for index, metric in enumerate(self.metrics):
            if empty is not None and metric in AT_CHANCE:
                scores[empty, index] = AT_CHANCE[metric]
        return scores

    def take(self, rows: np.ndarray) -> "Scorer":
        site, covariates = (None if each is None else each[rows] for each in (self.site, self.covariates))
        return Scorer(site, covariates, self.auc)


@dataclass(frozen=True)
class Predictions:
    """Fixed predictions, to be scored on different sets of rows and averaged over repeats."""

    values: np.ndarray
    """(repeat, ..., observation)"""
    observed: np.ndarray
    """(repeat, observation)"""
    scorer: Scorer
    empty: np.ndarray | None = None
    """(repeat, ...)"""

    def score(self, rows: np.ndarray | None = None) -> np.ndarray:
        """(..., metric)"""
        rows = np.arange(self.observed.shape[1]) if rows is None else rows
        scorer = self.scorer.take(rows)
        return scorer(self.values.take(rows, -1), self.observed.take(rows, -1), self.empty).mean(axis=0)

    def pooled(self) -> "Predictions":
        return replace(self, scorer=replace(self.scorer, site=None))

    def by_site(self) -> np.ndarray:
        """(site, ..., metric). NaN for a site that is too small, or whose target does not vary."""
        assert self.scorer.site is not None
        scores = np.full(
            (self.scorer.site.max() + 1, *self.values.shape[1:-1], len(self.scorer.metrics)), np.nan
        )
        for site in range(len(scores)):
            rows = np.flatnonzero(self.scorer.site == site)
            if len(rows) >= MIN_SITE_SIZE and np.ptp(self.observed[0, rows]) > 0:
                scores[site] = self.pooled().score(rows)
        return scores

    def intervals(self, bootstrap: Bootstrap, count: int) -> np.ndarray:
        """(..., metric, bound) percentile intervals, conditional on the models that made the predictions."""
        if not count:
            return np.full((*self.values.shape[1:-1], len(self.scorer.metrics), 2), np.nan)
        work = engine.Work("bootstraps", count, _resample, block_size=250, smallest_block=50)
        return np.moveaxis(np.quantile(engine.run(work, (self, bootstrap))["score"], INTERVAL, axis=0), 0, -1)


def _resample(data: tuple[Predictions, Bootstrap], resamples: range) -> engine.Arrays:
    predictions, bootstrap = data
    drawn, scorer = bootstrap(resamples), predictions.scorer
    if scorer.site is not None or scorer.covariates is not None or len(set(map(len, drawn))) > 1:
        scores = np.array([predictions.score(rows) for rows in drawn])
        if scorer.site is not None and "mae" in scorer.metrics:
            # Centred again on a resample's repeated rows, the errors of small sites would shrink.
            errors = np.moveaxis(predictions.values, 0, -2) - predictions.observed
            errors = np.abs(adjusted(errors, make_nuisance(len(scorer.site), scorer.site))).mean(axis=-2)
            scores[..., scorer.metrics.index("mae")] = [errors[..., rows].mean(axis=-1) for rows in drawn]
        return {"score": scores}
    # Resamples that differ only in their values are scored together.
    rows, repeats = np.array(drawn), []
    for repeat, (values, observed) in enumerate(zip(predictions.values, predictions.observed, strict=True)):
        empty = (
            None if predictions.empty is None else np.repeat(predictions.empty[[repeat]], len(rows), axis=0)
        )
        repeats.append(scorer(np.moveaxis(values[..., rows], -2, 0), observed[rows], empty))
    return {"score": np.mean(repeats, axis=0)}


def significance(
    observed: xr.DataArray, null: xr.DataArray, across: Sequence[str]
) -> tuple[xr.DataArray, xr.DataArray]:
    """Plain p-values, and those corrected `across` some dimensions, for each `metric`."""
    sign = xr.where(observed["metric"] == "mae", -1, 1)
    best, draws = (observed * sign).values, (null * sign).transpose(..., *observed.dims).values
    corrected = max_statistic_p_value(best, draws, observed.get_axis_num(tuple(across)))
    return observed.copy(data=p_value(best, draws)), observed.copy(data=corrected)
