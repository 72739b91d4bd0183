"""The Dataset that `cpm` returns."""

from dataclasses import replace

import numpy as np
import xarray as xr

from hpccpm import engine
from hpccpm.analyses.cpm_plan import Plan
from hpccpm.analyses.cpm_study import empty_models, score_fit
from hpccpm.analyses.identity import identifiers
from hpccpm.analyses.results import atlas_coordinates, exclusion_variables, result_attrs, text
from hpccpm.analyses.scores import Predictions, significance
from hpccpm.kernels.regression import COVARIATE_MODELS, MODELS
from hpccpm.sampling.bootstrap import make_bootstrap
from hpccpm.sampling.sample import normality

NETWORKS = MODELS[:2]
SKEWED = 1.0


def observed_scores(plan: Plan, fits: list[engine.Arrays]) -> np.ndarray:
    """(target, variant, model, metric), exactly as each permutation is scored."""
    pairs = zip(plan.study.outcomes, fits, strict=True)
    return np.array(
        [
            score_fit(outcome.scorer, fit["predictions"], fit["observed"], fit["sizes"]).mean(axis=0)
            for outcome, fit in pairs
        ]
    )


def headline(plan: Plan, scores: np.ndarray) -> engine.Headline:
    metrics = plan.study.outcomes[0].scorer.metrics
    metric = "auc" if "auc" in metrics else "r"
    index = (0, 0, MODELS.index("combined"), metrics.index(metric))
    return engine.Headline(f"combined {metric}", "score", index, float(scores[index]))


def label_scores(plan: Plan, scores: np.ndarray, *leading: str) -> xr.DataArray:
    labels = {
        "target": [sample.name for sample in plan.samples],
        "model": [*MODELS, *COVARIATE_MODELS][: scores.shape[-2]],
        "metric": plan.study.outcomes[0].scorer.metrics,
    }
    dims = (*leading, "target", "variant", "model", "metric")
    return xr.DataArray(scores, {name: text(values) for name, values in labels.items()}, dims)


def finish(plan: Plan, result: xr.Dataset, analysis: str, what: str, notes: list[str]) -> xr.Dataset:
    """Add what describes the sample, and drop the `target` dimension where a single name was given."""
    settings, samples = plan.settings, plan.samples
    rows = np.unique(np.concatenate([sample.rows for sample in samples]))
    subjects = text(plan.cohort["subject"].values[rows])
    identity = {"subject": ("observation", subjects), "row": ("observation", plan.rows[rows])}
    result = result.drop_vars("observation", errors="ignore")
    result = result.assign_coords(identity).assign_coords(atlas_coordinates(plan.cohort))
    result = result.assign(
        exclusion_variables(
            [
                replace(each, excluded=each.excluded.assign(row=plan.rows[each.excluded["row"]]))
                for each in samples
            ]
        )
    )
    within_site = samples[0].site is not None
    if within_site:
        notes = [
            "Scores and their tests are within sites: differences between site means do not count.",
            *notes,
        ]
    if plan.study.method.partial_scores:
        notes = [f"r and spearman are partial, given {', '.join(settings['covariates'])}.", *notes]
    names, folds = ", ".join(sample.name for sample in samples), plan.study.outcomes[0].folds.description
    people, permutations = len(set(subjects)), settings["permutations"]
    title = f"{what} of {names} in {people:,} subjects: {folds}, {permutations:,} permutations"
    result.attrs = result_attrs(analysis, title, [*plan.notes, *notes], settings) | {
        "target": settings["target"],
        "transform": settings["transform"] or "",
        "scoring": "within site" if within_site else "pooled",
    }
    return result.squeeze("target", drop=True) if isinstance(settings["target"], str) else result


def build_result(plan: Plan, fits: list[engine.Arrays], scores: np.ndarray, null: np.ndarray) -> xr.Dataset:
    notes: list[str] = []
    targets = [_describe_target(plan, index, fit, notes) for index, fit in enumerate(fits)]
    fill = {"fold": -1, "network_size": 0, "site_size": 0}
    result = xr.concat(targets, "target", data_vars="all", join="outer", fill_value=fill)
    every_score = label_scores(plan, scores).isel(variant=0)
    every_null = label_scores(plan, null, "permutation").isel(variant=0)
    result["score"], result["null"] = every_score.sel(model=list(MODELS)), every_null.sel(model=list(MODELS))
    result["p_value"], result["p_corrected"] = significance(
        result["score"], result["null"], ["target", "model"]
    )
    if plan.settings["covariates"]:
        result["covariate_score"] = every_score.sel(model=list(COVARIATE_MODELS)).rename(
            model="covariate_model"
        )
        added, added_null = (
            each.sel(model="full", drop=True) - each.sel(model="covariates", drop=True)
            for each in (every_score, every_null)
        )
        result["increment"], result["p_increment"] = added, significance(added, added_null, ["target"])[0]
    if plan.settings["bootstraps"]:
        notes.append("Intervals are 95% bootstrap intervals, conditional on the fitted models.")
    if "site" in result.dims:
        # Each target numbered only the sites that it has.
        for index, sample in enumerate(plan.samples):
            own = result["fold"].values[index, 0] >= 0
            result["site_number"].values[index, own] = result.indexes["site"].get_indexer(sample.site_names)[
                sample.site
            ]
    result = result.assign(identifiers(plan.cohort, result["observation"].values))
    result = result.assign_coords(network=text(NETWORKS), bound=text(["low", "high"]))
    result = finish(plan, result, "cpm", "CPM", notes)
    for name in "selection_frequency", "common_network", "whole_sample_network":
        result[name].attrs["selected_on"] = sorted(set(result["subject"].values))
    return result


def _describe_target(plan: Plan, index: int, fit: engine.Arrays, notes: list[str]) -> xr.Dataset:
    sample, outcome, method = plan.samples[index], plan.study.outcomes[index], plan.study.method
    fold, sizes, everything = outcome.folds.fold, fit["sizes"][:, 0], fit["predictions"][:, 0]
    predictions = Predictions(
        everything[:, : len(MODELS)], fit["observed"], outcome.scorer, empty_models(sizes)
    )
    folds = int((fold.max(axis=1) + 1).sum())
    empty_folds = folds - (sizes > 0).sum(axis=(0, 1))
    for network, count in zip(NETWORKS, empty_folds, strict=True):
        if count:
            extent = (
                "any fold, so it scores at chance"
                if count == folds
                else f"{count} of {folds} folds, which predict the training mean"
            )
            notes.append(f"{sample.name}, {network} network: no edges selected in {extent}.")
    normality_p, skewness = normality(
        observed := fit["observed"].mean(axis=0) if method.transform else sample.target
    )
    if normality_p < 0.01 and abs(skewness) > SKEWED and not sample.classes and not method.spearman:
        notes.append(
            f"{sample.name} is far from normal (skewness {skewness:.1f}): "
            "consider `transform` or Spearman selection."
        )
    intervals = predictions.intervals(
        make_bootstrap(sample, plan.settings["seed"]), plan.settings["bootstraps"]
    )
    by_repeat, repeat = ("repeat", "observation"), np.arange(len(fold))[:, None]
    result = xr.Dataset(
        {
            "observed": ("observation", observed),
            "prediction": (("model", *by_repeat), predictions.values.transpose(1, 0, 2)),
            "fold": (by_repeat, fold),
            "family": ("observation", sample.family),
            "interval": (("model", "metric", "bound"), intervals),
            "network_size": (("network", *by_repeat), sizes[repeat, fold].transpose(2, 0, 1)),
            "empty_folds": ("network", empty_folds),
            "selection_frequency": _over_edges(plan, "network", fit["votes"] / folds),
            "common_network": _over_edges(plan, "network", fit["votes"] == folds),
            "whole_sample_network": _over_edges(plan, "network", fit["network"]),
            "edge_weight": _over_edges(plan, "model", fit["weight"]),
            "edge_mean": _over_edges(plan, "model", fit["mean"][None]).squeeze("model"),
            "intercept": ("model", np.full(len(MODELS), fit["intercept"])),
            "normality_p": normality_p,
            "skewness": skewness,
        },
        {"observation": sample.rows} | ({"connectome": text(plan.connectomes)} if plan.connectomes else {}),
    )
    if outcome.permuted:
        scheme = outcome.permuted.exchangeability
        result["movable_share"], result["smallest_p"] = (
            scheme.movable_share,
            scheme.smallest_p(plan.settings["permutations"]),
        )
    if sample.site is not None:
        result = result.assign_coords(site=text(sample.site_names)).assign(
            site_number=("observation", sample.site),
            site_size=("site", np.bincount(sample.site)),
            pooled_score=(("model", "metric"), predictions.pooled().score()),
            site_score=(("site", "model", "metric"), predictions.by_site()),
        )
    if sample.covariates is not None:
        result["covariate_prediction"] = (
            ("covariate_model", *by_repeat),
            everything[:, len(MODELS) :].transpose(1, 0, 2),
        )
        if len(plan.samples) == 1:
            result["covariate_terms"] = ("observation", "term"), sample.covariates
    if method.candidates > 1:
        grid = np.meshgrid(method.thresholds, method.ridge or [np.nan], indexing="ij")
        for name, values in list(zip(("threshold", "ridge"), grid, strict=True))[: 1 + bool(method.ridge)]:
            result[f"chosen_{name}"] = by_repeat, values.ravel()[fit["choice"][repeat, fold]]
            result[f"whole_sample_{name}"] = values.ravel()[fit["model_choice"]]
    return result


def _over_edges(plan: Plan, dimension: str, values: np.ndarray) -> xr.Variable:
    """From the study's edges back to the cohort's, with zeros for those that were not used."""
    whole = np.zeros((len(values), *plan.usable.shape), values.dtype)
    whole[:, plan.usable] = values
    variable = xr.Variable((dimension, "connectome", "edge"), whole)
    return variable if plan.connectomes else variable.squeeze("connectome")
