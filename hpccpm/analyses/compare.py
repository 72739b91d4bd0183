"""Whether one result predicts better than another, on the subjects that they share."""

import json
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Annotated, Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm.analyses import Analysis, options
from hpccpm.analyses.cpm_study import empty_models
from hpccpm.analyses.frozen import bootstrap_draws, with_bounds
from hpccpm.analyses.networks import ResultSetting, one_target, read_result, target_name
from hpccpm.analyses.results import long_table, records, result_attrs, text
from hpccpm.analyses.scores import Predictions, Scorer
from hpccpm.engine.pvalues import TIE, max_statistic_p_value, p_value
from hpccpm.errors import InputError, some
from hpccpm.ingestion.ids import id_key
from hpccpm.kernels.scoring import adjusted, make_nuisance
from hpccpm.kernels.steiger import steiger_z
from hpccpm.sampling import families
from hpccpm.sampling.bootstrap import INTERVAL, Bootstrap, make_bootstrap
from hpccpm.sampling.sample import Sample
from hpccpm.settings import validated

MIN_SUBJECTS = 10
MIN_PERMUTATIONS = 99
FEW_FOLDS = 10


@dataclass(frozen=True)
class Pair:
    first: Predictions
    second: Predictions
    metrics: list[str]

    def scores(self, rows: np.ndarray | None = None) -> np.ndarray:
        """(result, model, metric)"""
        return np.array(
            [
                each.score(rows)[:, [each.scorer.metrics.index(metric) for metric in self.metrics]]
                for each in (self.first, self.second)
            ]
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.subtract(*self.scores(rows))


@validated
def compare(
    first: ResultSetting,
    *,
    second: Annotated[ResultSetting, Field(description="The `cpm` or `transfer` result to subtract.")],
    target: Annotated[str | None, Field(description="Which target to take, of a result for several.")] = None,
    bootstraps: Annotated[options.Bootstraps, Field(ge=1)] = 2000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Score two results on their shared subjects, each as it scored itself, and test the difference.

    A paired bootstrap holds the fitted models fixed, but cross-validated ones were trained on each
    other's test subjects, so it understates how much the difference varies. The interval and the
    two-sided test widen it by `inflation`. `steiger_z` only describes the difference in r.
    """
    results = [_read(source, name, target) for name, source in (("first", first), ("second", second))]
    shared = _shared_observations(*results)
    one, other = (_predictions(result) for result in shared)
    same_target = np.allclose(one.observed[0], other.observed[0])
    metrics = [
        metric
        for metric in results[0]["metric"].values
        if metric in results[1]["metric"].values and (same_target or metric not in ("q2", "mae"))
    ]
    pair = Pair(one, other, metrics)
    scores = pair.scores()
    difference = scores[0] - scores[1]

    draws = bootstrap_draws(pair, _bootstrap(shared, seed), bootstraps)
    inflation = _inflation(results, metrics, draws.var(axis=0), shared[0].sizes["observation"])
    errors = (draws - draws.mean(axis=0)) * np.sqrt(inflation)
    axes = ("model", "metric")
    result = xr.Dataset(
        {
            "score": (("result", *axes), scores),
            "difference": (axes, difference),
            "interval": (("bound", *axes), difference + np.quantile(errors, INTERVAL, axis=0)),
            "conditional_interval": (("bound", *axes), np.quantile(draws, INTERVAL, axis=0)),
            "p_value": (axes, p_value(np.abs(difference), np.abs(errors))),
            "p_corrected": (axes, max_statistic_p_value(np.abs(difference), np.abs(errors), (0,))),
            "inflation": (axes, inflation),
        },
        {
            "result": text(["first", "second"]),
            "model": text(results[0]["model"].values),
            "metric": text(metrics),
            "bound": text(["low", "high"]),
            "subject": ("observation", text(shared[0]["subject"].values)),
        },
    ).transpose(..., "bound")
    notes = ["Differences are first less second, and p-values are two-sided."]
    if inflation.max() > 1:
        notes.append(
            "The bootstrap is widened for cross-validation, in which the models were trained on each "
            "other's test subjects. conditional_interval is not."
        )
    if same_target:
        result["steiger_z"] = "model", _steiger(pair, scores[:, :, metrics.index("r")])
        notes.append("steiger_z is descriptive, and has no p-value.")
    else:
        notes.append("The two targets' values differ, so each result is scored against its own.")
    if (one.scorer.covariates is None, one.scorer.site is None) != (
        other.scorer.covariates is None,
        other.scorer.site is None,
    ):
        notes.append("Only one result is scored given covariates or sites, which is part of the difference.")
    for name, whole in zip(("first", "second"), results, strict=True):
        if left := whole.sizes["observation"] - result.sizes["observation"]:
            notes.append(f"{left:,} observations are only in the {name} result, and are not scored.")
        notes += [note for note in whole.attrs["notes"] if note.startswith("Circular")]
    names = " and ".join(dict.fromkeys(str(target_name(each)) for each in results))
    title = f"Two predictions of {names} in {len(set(result['subject'].values)):,} shared subjects"
    settings = {"first": results[0].attrs["title"], "second": results[1].attrs["title"], "target": target}
    settings |= {"bootstraps": bootstraps, "seed": seed}
    return result.assign_attrs(result_attrs("compare", title, notes, settings))


def _read(source: Any, name: str, target: str | None) -> xr.Dataset:
    result = read_result(source)
    if result.attrs["analysis"] not in ("cpm", "transfer"):
        raise InputError(f"{name} is a result of {result.attrs['analysis']}. Give one of cpm or transfer.")
    result = one_target(result, target)
    if _is_partial(result) and "covariate_terms" not in result:
        raise InputError(f"{name} has covariates and several targets. Run cpm for the one to compare.")
    if "fold" in result and result.sizes["permutation"] < MIN_PERMUTATIONS:
        raise InputError(
            f"{name} has {result.sizes['permutation']} permutations, but needs at least {MIN_PERMUTATIONS}: "
            "its null shows how far cross-validation widens the error of the difference."
        )
    return result.isel(observation=result["observed"].notnull().values)


def _is_partial(result: xr.Dataset) -> bool:
    settings = json.loads(result.attrs["settings"])
    return bool(settings["covariates"]) and "scoring" in settings.get("control", ["scoring"])


def _shared_observations(first: xr.Dataset, second: xr.Dataset) -> list[xr.Dataset]:
    """Matched by subject, and where a subject has several observations, by row of the cohort too."""
    tables = [
        pd.DataFrame({"id": each["subject"].values, "row": each["row"].values}).reset_index()
        for each in (first, second)
    ]
    if not set(tables[0]["id"]) & set(tables[1]["id"]):
        tables = [table.assign(id=table["id"].map(id_key)) for table in tables]
    repeated = any(table["id"].duplicated().any() for table in tables)
    matched = tables[0].merge(tables[1], on=["id", "row"] if repeated else "id")
    if (count := matched["id"].nunique()) < MIN_SUBJECTS:
        examples = (some(each["subject"].values, 2) for each in (first, second))
        raise InputError(
            f"The results share {count} subjects, and at least {MIN_SUBJECTS} are needed. "
            "The first has {}; the second has {}.".format(*examples)
            + " Repeated observations are matched by their row, so both must come from one cohort." * repeated
        )
    shared = [
        first.isel(observation=matched["index_x"].values),
        second.isel(observation=matched["index_y"].values),
    ]
    same_target = target_name(first) == target_name(second)
    as_given = not (first.attrs["transform"] or second.attrs["transform"])
    one, other = (each["observed"].values for each in shared)
    if repeated and same_target and as_given and not np.allclose(one, other):
        raise InputError("The results' repeated observations are in different orders. Use one cohort.")
    return shared


def _predictions(result: xr.Dataset) -> Predictions:
    values = result["prediction"].transpose("repeat", "model", "observation").values
    scorer = Scorer(
        result["site_number"].values.astype(int) if "site_number" in result else None,
        result["covariate_terms"].values if _is_partial(result) else None,
        "auc" in result["metric"].values,
    )
    predictions = Predictions(values, np.tile(result["observed"].values, (len(values), 1)), scorer)
    if "network_size" not in result:
        return predictions
    sizes = result["network_size"].transpose("repeat", "observation", "network").values
    return replace(predictions, empty=empty_models(sizes))


def _bootstrap(shared: list[xr.Dataset], seed: int) -> Bootstrap:
    """Whoever is family in either result is resampled together."""
    subject = pd.factorize(shared[0]["subject"].values)[0]
    family = subject
    for result in shared:
        family = families.link(family, [pd.Series(result["family"].values)])
    sites = [each["site_number"].values.astype(int) for each in shared if "site_number" in each]
    groups = SimpleNamespace(family=pd.factorize(family)[0], site=sites[0] if sites else None)
    return make_bootstrap(cast(Sample, groups), seed)


def _folds(result: xr.Dataset) -> int:
    return int(result["fold"].max()) + 1 if "fold" in result else 0


def _inflation(results: list[xr.Dataset], metrics: list[str], variance: np.ndarray, size: int) -> np.ndarray:
    """(model, metric) how many times the difference's variance is taken to exceed the bootstrap's.

    It is the greatest of Nadeau and Bengio's (2003) 1 + k / (k - 1) for k folds, and of what each result's
    null shows against the 1 / (n - 1) of fixed predictions. With many folds that is still too little, so
    the variance is then also at least that of the difference between the two nulls.
    """
    inflation = np.ones(variance.shape)
    for result in results:
        if folds := _folds(result):
            subjects = len(set(result["subject"].values))
            measured = result["null"].sel(metric=["r"]).var("permutation").values * (subjects - 1)
            inflation = np.maximum(inflation, np.maximum(measured, 1 + folds / (folds - 1)))
    if max(map(_folds, results)) <= FEW_FOLDS:
        return inflation
    nulls = [
        each["null"].sel(metric=metrics).values * np.sqrt(each.sizes["observation"] / size)
        for each in results
        if each.sizes["permutation"] >= MIN_PERMUTATIONS
    ]
    count = min(map(len, nulls))
    least = (nulls[0][:count] - sum(null[:count] for null in nulls[1:])).var(axis=0)
    return np.maximum(inflation, least / np.where(variance > TIE**2, variance, np.inf))


def _steiger(pair: Pair, r: np.ndarray) -> np.ndarray:
    size = pair.first.observed.shape[1]
    nuisances = [
        make_nuisance(size, each.scorer.site, each.scorer.covariates) for each in (pair.first, pair.second)
    ]
    one, other = (
        adjusted(each.values, nuisance)
        for each, nuisance in zip((pair.first, pair.second), nuisances, strict=True)
    )
    repeats = min(len(one), len(other))
    norms = np.linalg.norm(one[:repeats], axis=2) * np.linalg.norm(other[:repeats], axis=2)
    rho = ((one[:repeats] * other[:repeats]).sum(axis=2) / np.where(norms > 0, norms, 1)).mean(axis=0)
    terms = max(len(each.basis) + max(len(each.site_share) - 1, 0) for each in nuisances)
    return steiger_z(r[0], r[1], rho, size - terms)


def _scores(result: xr.Dataset) -> pd.DataFrame:
    result, bounds = with_bounds(result.assign(result["score"].to_dataset("result").data_vars))
    result, conditional = with_bounds(result, "conditional_interval")
    table = long_table(
        result,
        [
            "first",
            "second",
            "difference",
            *bounds,
            "p_value",
            "p_corrected",
            *conditional,
            "inflation",
            "steiger_z",
        ],
    )
    if "steiger_z" in table:
        table["steiger_z"] = table["steiger_z"].where(table["metric"] == "r")
    return table


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    table = _scores(result)
    conditional = [name for name in table if name.startswith(("conditional", "inflation"))]
    return {
        "scores": table.drop(columns=conditional),
        "conditional": table[["model", "metric", *conditional]],
    }


def summary(result: xr.Dataset) -> dict[str, Any]:
    settings = json.loads(result.attrs["settings"])
    return {
        "first": settings["first"],
        "second": settings["second"],
        "observations": result.sizes["observation"],
        "subjects": len(set(result["subject"].values)),
        "scores": records(_scores(result)),
    }


ANALYSIS = Analysis(compare, tables, summary)
