"""Applying a fitted model, frozen, to another cohort."""

import json
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field
from scipy.special import ndtr, ndtri

from hpccpm.analyses import Analysis
from hpccpm.analyses.cpm import cpm
from hpccpm.analyses.frozen import (
    NOT_INHERITED,
    check_network,
    network_strengths,
    new_sample,
    sample_summary,
    score_fixed,
    with_bounds,
)
from hpccpm.analyses.networks import NetworkSetting, is_result, one_target, read_network, read_result
from hpccpm.analyses.results import exclusion_table, long_table, records, result_attrs
from hpccpm.analyses.scores import Predictions, Scorer, significance
from hpccpm.cohort.schema import check_cohort
from hpccpm.kernels.model import Model, apply_model
from hpccpm.kernels.regression import MODELS
from hpccpm.kernels.scoring import make_nuisance
from hpccpm.sampling.sample import Sample
from hpccpm.settings import inherits, validated

ALPHA, WANTED_POWER = 0.05, 0.8
ERROR_METRICS = ["q2", "mae"]


@validated
@inherits(cpm, without=NOT_INHERITED)
def transfer(
    cohort: xr.Dataset,
    *,
    model: Annotated[NetworkSetting, Field(description="A `cpm` result or its folder, or published masks.")],
    target: Annotated[str, Field(description="The phenotype to predict in this cohort.")],
    expected_r: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None,
        Field(description="The effect to state power for. By default the model's cross-validated r."),
    ] = None,
    **keywords: Any,
) -> xr.Dataset:
    """Apply a model to new subjects without refitting anything, and test its predictions by permutation.

    A `cpm` result brings the model that it fitted on its whole sample. Masks have no coefficients, so
    their predictions are the positive strength, minus the negative strength, and the sum of the two.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=300, nodes=60, effect=0.5)
    >>> fitted = hpccpm.cpm(cohort.isel(observation=slice(200)), target="score", permutations=0)
    >>> others = cohort.isel(observation=slice(200, None))
    >>> result = hpccpm.transfer(others, model=fitted, target="score", permutations=99)
    >>> float(result.p_value.sel(model="combined", metric="r"))
    0.01
    """
    check_cohort(cohort)
    settings = {"model": model, "target": target, "expected_r": expected_r, **keywords}
    source = one_target(read_result(model), target) if is_result(model) else None
    fitted = source if source is not None and "edge_weight" in source else None
    variable = "common_network" if fitted is None else "whole_sample_network"
    network = read_network(model if source is None else source, cohort, variable)
    notes = check_network(network)
    trained = {} if source is None else json.loads(source.attrs.get("settings", "{}"))
    if network.target == target:
        settings["transform"] = settings["transform"] or trained.get("transform")
    sample, sample_notes = new_sample(cohort, target, network, settings)

    if fitted is None:
        values = network_strengths(network, cohort["fc"].values[sample.rows]) * np.array([[1], [-1], [1]])
    else:
        values = apply_model(_frozen_model(fitted, cohort), cohort["fc"].values[sample.rows])
    if (trained.get("transform") == "reciprocal") != (settings["transform"] == "reciprocal"):
        values = -values
        notes.append("Predictions are negated, as only one of the model's target and this is a reciprocal.")
    scorer = Scorer(sample.site, sample.covariates, auc=sample.classes is not None)
    predictions = Predictions(values[None], sample.target[None], scorer)
    result, score_notes = score_fixed(predictions, sample, settings, xr.DataArray(list(MODELS), dims="model"))
    result["p_value"], result["p_corrected"] = significance(result["score"], result["null"], ["model"])
    result["prediction"] = ("model", "repeat", "observation"), values[:, None]

    same_scale = settings["transform"] == trained.get("transform") and settings["transform"] not in (
        "box-cox",
        "rank",
    )
    if fitted is None or not same_scale:
        result = result.drop_sel(metric=ERROR_METRICS)
    elif network.target != target:
        notes.append(f"The model predicts {network.target}. q2 and mae hold only if {target} has its units.")
    if sample.classes:
        higher = sample.classes[settings["transform"] != "reciprocal"]
        notes.append(f"Higher predictions are taken to mean that {target} is {higher!r}.")
    if dropped := [name for name in trained.get("covariates", ()) if name not in settings["covariates"]]:
        notes.append(f"The model controlled for {', '.join(dropped)}, which are not covariates here.")
    if expected_r is None and fitted is not None:
        expected_r = float(fitted["score"].sel(model="combined", metric="r"))
    power, power_note = _power(sample, expected_r)

    what = "Masks" if fitted is None else f"The model of {network.target}"
    title = f"{what} applied to {target} in {sample.subject.max() + 1:,} subjects"
    notes = [*score_notes, *sample_notes, *notes, power_note]
    result.attrs = result_attrs(
        "transfer", f"{title}: {settings['permutations']:,} permutations", notes, settings
    )
    return result.assign(power).assign_attrs(
        target=target,
        transform=settings["transform"] or "",
        scoring="pooled" if sample.site is None else "within site",
    )


def _frozen_model(fitted: xr.Dataset, cohort: xr.Dataset) -> Model:
    """The whole-sample model, over the cohort's edges."""
    names = ["whole_sample_network", "edge_mean", "edge_weight"]
    own = fitted[names].reset_coords(drop=True).reindex(edge=cohort["edge"].values, fill_value=0)
    network, mean, weight = (own[name].transpose(..., "edge").values for name in names)
    return Model(network, mean, weight, float(fitted["intercept"][0]))


def _power(sample: Sample, expected_r: float | None) -> tuple[dict[str, float], str]:
    """Fisher's approximation for a one-sided test of r, with a subject as one independent observation."""
    nuisance = make_nuisance(len(sample.rows), sample.site, sample.covariates)
    terms = len(nuisance.basis) + max(len(nuisance.site_share) - 1, 0)
    precision, critical = np.sqrt(max(sample.subject.max() + 1 - terms - 3, 1e-9)), ndtri(1 - ALPHA)
    figures = {"detectable_r": float(np.tanh((critical + ndtri(WANTED_POWER)) / precision))}
    note = f"At one-sided p < {ALPHA}, this sample has {WANTED_POWER:.0%} power"
    note += f" for r = {figures['detectable_r']:.2f}"
    if expected_r is not None and 0 < expected_r < 1:
        power = float(ndtr(np.arctanh(expected_r) * precision - critical))
        figures |= {"expected_r": expected_r, "power": power}
        note += f", and {power:.0%} for the expected r = {expected_r:.2f}"
    return figures, f"{note}."


def _scores(result: xr.Dataset) -> pd.DataFrame:
    result, bounds = with_bounds(result)
    table = long_table(result, ["score", *bounds, "p_value", "p_corrected", "pooled_score"])
    return table.dropna(axis=1, how="all")


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    columns = {name: result[name].values for name in ("subject", "row", "observed")}
    columns |= dict(zip(MODELS, result["prediction"].values[:, 0], strict=True))
    written = {"scores": _scores(result), "predictions": pd.DataFrame(columns)}
    if "site_score" in result:
        written["sites"] = long_table(result, ["site_score", "site_size"])
    return written | {"excluded": exclusion_table(result)}


def summary(result: xr.Dataset) -> dict[str, Any]:
    return {
        **sample_summary(result),
        "scoring": result.attrs["scoring"],
        "scores": records(_scores(result)),
        **{name: float(result[name]) for name in ("expected_r", "power", "detectable_r") if name in result},
    }


ANALYSIS = Analysis(transfer, tables, summary)
