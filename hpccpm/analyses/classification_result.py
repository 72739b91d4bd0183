"""The Dataset that `classify` returns."""

from typing import Any

import numpy as np
import xarray as xr

from hpccpm import engine
from hpccpm.analyses.classification_confounds import name_terms
from hpccpm.analyses.classification_plan import Plan
from hpccpm.analyses.classification_scores import scored_result
from hpccpm.analyses.identity import identifiers
from hpccpm.analyses.masks import SIGNS
from hpccpm.analyses.results import atlas_coordinates, result_attrs, text
from hpccpm.analyses.scores import Predictions
from hpccpm.engine.pvalues import p_value
from hpccpm.kernels.scoring import area_under_curve

ORIGIN_DIMENSIONS = {"observation": "origin", "probe_edge": "origin_edge"}
"""For the subjects that a given network was selected on, who cannot test the classifier either."""


def held_out_predictions(plan: Plan, fits: engine.Arrays) -> Predictions:
    labels = np.broadcast_to(plan.study.labels, fits["logits"].shape)
    return Predictions(fits["logits"], labels, plan.study.scorer, ~fits["sizes"][1].any(axis=1))


def build_result(plan: Plan, fits: engine.Arrays, null: np.ndarray, edge_set_null: np.ndarray) -> xr.Dataset:
    study, sample, settings = plan.study, plan.sample, plan.settings
    predictions, fold, count = held_out_predictions(plan, fits), study.folds.fold, len(study.fits)
    result, notes = scored_result(
        sample, plan.classes, predictions, null, study.permuted, settings["bootstraps"], settings["seed"]
    )
    offered, kept = fits["sizes"]
    fold_auc, by_fold = np.full(kept.shape, np.nan), ("repeat", "fold_number")
    for repeat, number in study.fits:
        labels, logits = (each[fold[repeat] == number] for each in (study.labels, fits["logits"][repeat]))
        if np.ptp(labels):
            fold_auc[repeat, number] = area_under_curve(logits, labels > 0)
    result = result.assign(
        fold=(("repeat", "observation"), fold),
        fold_auc=(by_fold, fold_auc),
        edges_offered=(by_fold, offered),
        edges_kept=(by_fold, kept),
        empty_folds=count - np.count_nonzero(kept),
        selection_frequency=(("network", "edge"), _over_edges(plan, fits["votes"] / count)),
        common_network=(("network", "edge"), _over_edges(plan, fits["votes"] == count)),
        mean_scaled_weight=("edge", _over_edges(plan, fits["weights"] / count)),
        random_edge_null=(("edge_set", "metric"), edge_set_null),
        p_random_edges=("metric", p_value(result["score"].values, edge_set_null)),
        **_classifier(plan, fits),
    ).assign_coords({"network": text(SIGNS), **atlas_coordinates(plan.cohort)})
    result = result.assign(identifiers(plan.cohort, sample.rows))
    if plan.network is not None and len(plan.network.subjects):
        result["origin_subject"] = "origin", text(plan.network.subjects)
        result["origin_family_id"] = "origin_family", text(plan.network.families)
        if plan.network.probe is not None:
            result["origin_probe"] = plan.network.probe.reset_coords(drop=True).rename(ORIGIN_DIMENSIONS)
    title = (
        f"Classification of {sample.name} in {sample.subject.max() + 1:,} subjects: "
        f"{study.folds.description}, {len(null):,} permutations, {len(edge_set_null):,} random edge sets"
    )
    result.attrs = result_attrs("classify", title, [*notes, *plan.notes, *_notes(plan, result)], settings) | {
        "target": sample.name,
        "negative_class": plan.classes[0],
        "positive_class": plan.classes[1],
        "scoring": "pooled" if sample.site is None else "within site",
    }
    return result


def _over_edges(plan: Plan, values: np.ndarray, among: Any = slice(None)) -> np.ndarray:
    """From the study's edges, or those `among` them, to the cohort's, with zeros for the rest."""
    whole = np.zeros((*values.shape[:-1], plan.cohort.sizes["edge"]), values.dtype)
    whole[..., plan.usable[among]] = values
    return whole


def _classifier(plan: Plan, fits: engine.Arrays) -> dict[str, Any]:
    """logit = intercept + edge_weight . (fc - edge_mean) + term_weight . (term - term_mean)"""
    confounds, features, scaled = plan.study.confounds, fits["model_features"], fits["model_weights"]
    weights = scaled / fits["model_scales"]
    mean, axes = confounds.axes(np.arange(len(plan.study.labels)))
    names = name_terms(plan.cohort, plan.sample, plan.settings["covariates"], confounds.terms)
    return {
        "intercept": float(fits["model_bias"]),
        "edge_weight": ("edge", _over_edges(plan, weights, features)),
        "scaled_weight": ("edge", _over_edges(plan, scaled, features)),
        "edge_mean": ("edge", _over_edges(plan, fits["model_means"], features)),
        "whole_sample_network": (
            ("network", "edge"),
            _over_edges(plan, np.array([scaled > 0, scaled < 0]), features),
        ),
        "term_weight": ("term", -weights @ fits["model_loadings"] @ axes),
        "term_mean": ("term", mean),
        "term_column": ("term", text(column for column, _ in names)),
        "term_category": ("term", text(category for _, category in names)),
    }


def _notes(plan: Plan, result: xr.Dataset) -> list[str]:
    settings, count, empty = plan.settings, len(plan.study.fits), int(result["empty_folds"])
    offered, kept = (float(result[name].sum()) / count for name in ("edges_offered", "edges_kept"))
    notes = [f"A fold kept {kept:,.1f} of {offered:,.0f} edges on average."]
    if empty == count:
        notes = ["There were no edges selected in any fold, so the classifier scores at chance."]
    elif empty:
        notes.append(
            f"No edge was kept in {empty:,} of {count:,} folds, which give everyone one probability."
        )
    if removed := [*settings["covariates"], *["site"] * (plan.sample.site is not None)]:
        notes.append(f"Each training fold regressed these out of the edges: {', '.join(removed)}.")
    site = plan.sample.site
    if site is not None and any(np.ptp(plan.study.folds.fold[0, site == each]) == 0 for each in set(site)):
        notes.append(
            "A site that is held out whole has no offset learnt for it. That leaves its AUC as it is, but "
            "can trade its sensitivity against its specificity, and blurs the pooled score."
        )
    if int(result["fold_auc"].notnull().sum()) < count / 2 and empty < count:
        notes.append(
            "Pooled leave-one-out AUC is biased downward: holding out a member of one class tilts the fit "
            "toward the other, so noise scores below 0.5. Judge it against the permutations, which share "
            "the bias, or use stratified folds."
        )
    if settings["random_edge_sets"]:
        notes.append(
            "p_random_edges asks whether these edges beat others. p_value asks whether they beat chance."
        )
    return notes
