"""A given network's strength in each observation, and its relation to a phenotype."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm.analyses import Analysis
from hpccpm.analyses.cpm import cpm
from hpccpm.analyses.cpm_plan import SAMPLE_SETTINGS
from hpccpm.analyses.frozen import (
    NOT_INHERITED,
    bootstrap_draws,
    check_network,
    network_strengths,
    new_sample,
    sample_summary,
    score_fixed,
    with_bounds,
)
from hpccpm.analyses.networks import Network, NetworkSetting, is_result, one_target, read_network, read_result
from hpccpm.analyses.results import exclusion_table, long_table, records, result_attrs, text
from hpccpm.analyses.scores import Predictions, Scorer, significance
from hpccpm.cohort.schema import check_cohort
from hpccpm.errors import InputError
from hpccpm.kernels.edges import count_missing
from hpccpm.kernels.regression import MODELS
from hpccpm.kernels.scoring import adjusted, area_under_curve, make_nuisance
from hpccpm.sampling.bootstrap import INTERVAL, make_bootstrap
from hpccpm.sampling.sample import MAX_MISSING_SHARE, Sample
from hpccpm.settings import inherits, validated

GROUP_STATISTICS = ("difference", "t", "cohens_d")


@validated
@inherits(cpm, without=NOT_INHERITED)
def strength(
    cohort: xr.Dataset,
    *,
    edges: Annotated[NetworkSetting, Field(description="The network: masks, their file, or a result.")],
    target: Annotated[
        str | None, Field(description="A phenotype to correlate with, or two groups. Without one, no test.")
    ] = None,
    alternative: Annotated[
        Literal["two-sided", "greater", "less"], Field(description="The direction of correlation to test.")
    ] = "two-sided",
    **keywords: Any,
) -> xr.Dataset:
    """Sum a network's edges in each observation, and test the sums against a phenotype by permutation.

    `combined` is the positive strength less the negative one. A target with two values also gets the
    groups' means and Cohen's d, and the test of r is then that of the two-sample t.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=200, nodes=60, effect=0.5)
    >>> result = hpccpm.strength(cohort, edges=cohort.planted, target="diagnosis", permutations=99)
    >>> float(result.p_value.sel(network="combined", metric="r"))
    0.01
    """
    check_cohort(cohort)
    settings = {"edges": edges, "target": target, "alternative": alternative, **keywords}
    network = read_network(one_target(read_result(edges), target) if is_result(edges) else edges, cohort)
    notes = check_network(network)
    what = f"Strength of {network.positive.sum():,} positive and {network.negative.sum():,} negative edges"
    if target is None:
        return _untested(cohort, network, settings).assign_attrs(
            result_attrs("strength", what, notes, settings)
        )
    sample, sample_notes = new_sample(cohort, target, network, settings)
    values = network_strengths(network, cohort["fc"].values[sample.rows])

    scorer = Scorer(sample.site, sample.covariates)
    if (pd.Series(sample.target).groupby(sample.subject).nunique() > 1).any():
        scorer = Scorer(sample.subject, sample.covariates)
        notes.append(f"{target} varies within subjects, so differences between subjects do not count.")
    predictions = Predictions(values[None], sample.target[None], scorer)
    result, score_notes = score_fixed(
        predictions, sample, settings, xr.DataArray(list(MODELS), dims="network")
    )
    result = result.sel(metric=["r", "spearman"]).assign(strength=(("network", "observation"), values))
    observed, null = _directed(result["score"], result["null"], alternative)
    result["p_value"], result["p_corrected"] = significance(observed, null, ["network"])
    if sample.classes:
        result = result.merge(_compare_groups(values, sample, scorer, settings))
        low, high = result["group"].values
        notes.append(f"Differences are of {target} = {high} less {target} = {low}.")

    title = f"{what} against {target} in {sample.subject.max() + 1:,} subjects"
    title += f": {settings['permutations']:,} permutations, {alternative}"
    attrs = result_attrs("strength", title, [*score_notes, *sample_notes, *notes], settings)
    return result.assign_attrs(attrs, target=target)


def _untested(cohort: xr.Dataset, network: Network, settings: Mapping[str, Any]) -> xr.Dataset:
    for name in SAMPLE_SETTINGS:
        if settings.get(name):
            raise InputError(
                f"`{name}` needs a `target`. Without one, every observation's strength is given."
            )
    fc = cohort["fc"].values
    missing, infinite = count_missing(fc)
    usable = (missing <= MAX_MISSING_SHARE * fc.shape[1]) & (infinite == 0)
    values = np.full((len(MODELS), len(fc)), np.nan)
    values[:, usable] = network_strengths(network, fc[usable])
    return xr.Dataset(
        {"strength": (("network", "observation"), values)},
        {
            "network": text(MODELS),
            "subject": ("observation", text(cohort["subject"].values)),
            "row": ("observation", np.arange(len(fc))),
        },
    )


def _directed(score: xr.DataArray, null: xr.DataArray, alternative: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Statistics for which higher is more extreme."""
    if alternative == "two-sided":
        return abs(score), abs(null)
    return (score, null) if alternative == "greater" else (-score, -null)


def group_statistics(values: np.ndarray, higher: np.ndarray, scorer: Scorer, rows: np.ndarray) -> np.ndarray:
    """(statistic, network) from the regression of strength on group, sites and covariates.

    Cohen's d is the difference over the residual SD, which with neither is the groups' pooled SD.
    """
    own = scorer.take(rows)
    nuisance = make_nuisance(len(rows), own.site, own.covariates)
    strengths, group = adjusted(values[:, rows], nuisance), adjusted(higher[rows], nuisance)
    freedom = len(rows) - max(len(nuisance.site_share), 1) - len(nuisance.basis) - 1
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = strengths @ group / (group @ group)
        spread = np.sqrt(((strengths - difference[:, None] * group) ** 2).sum(axis=1) / freedom)
        return np.array([difference, difference / spread * np.linalg.norm(group), difference / spread])


def _compare_groups(
    values: np.ndarray, sample: Sample, scorer: Scorer, settings: Mapping[str, Any]
) -> xr.Dataset:
    assert sample.classes is not None
    higher = sample.target > sample.target.min()
    statistics = partial(group_statistics, values, higher, scorer)
    interval = np.full((2, len(values)), np.nan)
    if settings["bootstraps"]:
        draws = bootstrap_draws(statistics, make_bootstrap(sample, settings["seed"]), settings["bootstraps"])
        interval = pd.DataFrame(draws[:, -1]).replace([np.inf, -np.inf], np.nan).quantile(INTERVAL).to_numpy()
    groups = pd.DataFrame(values.T).groupby(higher)
    residuals = adjusted(values, make_nuisance(len(higher), scorer.site, scorer.covariates))
    classes = sample.classes[:: -1 if settings["transform"] == "reciprocal" else 1]
    overall = zip(GROUP_STATISTICS, statistics(np.arange(len(higher))), strict=True)
    return xr.Dataset(
        {
            **{name: ("network", statistic) for name, statistic in overall},
            "cohens_d_interval": (("network", "bound"), interval.T),
            "auc": ("network", area_under_curve(residuals, higher)),
            "group_size": ("group", np.bincount(higher)),
            "group_mean": (("group", "network"), groups.mean().to_numpy()),
            "group_sd": (("group", "network"), groups.std().to_numpy()),
        },
        {"group": text(f"{each:g}" if isinstance(each, float) else each for each in classes)},
    )


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    columns = {name: result[name].values for name in ("subject", "row", "observed") if name in result}
    strengths = pd.DataFrame(columns | dict(zip(MODELS, result["strength"].values, strict=True)))
    if "score" not in result:
        described = strengths[list(MODELS)].describe().T
        return {"scores": described.reset_index(names="network"), "strengths": strengths}
    written = {"strengths": strengths, "excluded": exclusion_table(result)}
    if "site_score" in result:
        written["sites"] = long_table(result, ["site_score", "site_size"])
    correlations, bounds = with_bounds(result)
    table = long_table(correlations, ["score", *bounds, "p_value", "p_corrected", "pooled_score"])
    if "cohens_d" in result:
        written["correlations"] = table.dropna(axis=1, how="all")
        written["groups"] = long_table(result, ["group_mean", "group_sd", "group_size"])
        groups, bounds = with_bounds(result.sel(metric="r", drop=True), "cohens_d_interval")
        table = long_table(groups, [*GROUP_STATISTICS, *bounds, "auc", "p_value", "p_corrected"])
    return {"scores": table.dropna(axis=1, how="all"), **written}


def summary(result: xr.Dataset) -> dict[str, Any]:
    written = tables(result)
    return {
        **sample_summary(result),
        **{name: records(written[name]) for name in ("scores", "groups") if name in written},
    }


ANALYSIS = Analysis(strength, tables, summary)
