"""From a cohort and `cpm`'s settings to a checked study, before any long work."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from hpccpm.analyses.connectomes import side_by_side
from hpccpm.analyses.cpm_study import Outcome, Study, divide
from hpccpm.analyses.networks import read_network, refuse_circular
from hpccpm.analyses.results import permutation_notes
from hpccpm.analyses.scores import Scorer
from hpccpm.cohort.schema import check_cohort
from hpccpm.errors import InputError
from hpccpm.kernels.edges import edge_major
from hpccpm.kernels.method import Design, Method
from hpccpm.kernels.scoring import adjusted, make_nuisance
from hpccpm.sampling.folds import MIN_SPARE_ROWS, make_folds
from hpccpm.sampling.permutations import permuted_targets
from hpccpm.sampling.randomness import random_orders
from hpccpm.sampling.sample import Sample, prepare_sample

SAMPLE_SETTINGS = (
    "cv",
    "covariates",
    "categorical",
    "where",
    "outlier_sd",
    "transform",
    "parents",
    "zygosity",
    "task_block",
)


@dataclass(frozen=True)
class Plan:
    cohort: xr.Dataset
    """With one observation per subject, where connectomes are combined."""
    rows: np.ndarray
    """Its observations' positions in the cohort that was given."""
    settings: Mapping[str, Any]
    samples: list[Sample]
    study: Study
    usable: np.ndarray
    """(connectome, edge) mask of the study's edges."""
    connectomes: list[str]
    notes: list[str]


def plan_cpm(cohort: xr.Dataset, settings: Mapping[str, Any]) -> Plan:
    check_cohort(cohort)
    names = [settings["target"]] if isinstance(settings["target"], str) else settings["target"]
    sampling = {name: settings[name] for name in SAMPLE_SETTINGS}
    if settings["connectomes"]:
        where, sampling["where"] = sampling["where"] or {}, None
        cohort, cohort_rows, fc, connectomes, sampling["unusable"] = side_by_side(
            cohort, settings["connectomes"], where, names, settings["covariates"]
        )
    else:
        cohort_rows, fc, connectomes = np.arange(cohort.sizes["observation"]), cohort["fc"].values, []
    samples = [prepare_sample(cohort, name, fc=fc, **sampling) for name in names]
    rows = np.unique(np.concatenate([sample.rows for sample in samples]))
    notes = [note for sample in samples for note in sample.notes]

    usable = np.ones((max(1, len(connectomes)), cohort.sizes["edge"]), bool)
    if settings["edges"] is not None:
        network, scored = read_network(settings["edges"], cohort), cohort.isel(observation=rows)
        notes += refuse_circular(
            network,
            scored["subject"].values,
            settings["allow_circular"],
            cohort=scored,
            separate_ids=settings["separate_ids"],
        )
        if not network.edges.any():
            raise InputError("edges: the network has no edges, so there is nothing to select from.")
        usable &= network.edges
        fc = fc[:, usable.ravel()]

    method = _method(settings)
    two_groups = settings["selection"] == "t" or any(
        isinstance(sample.classes, tuple) and isinstance(sample.classes[0], str) for sample in samples
    )
    outcomes = tuple(_outcome(cohort, sample, rows, settings, method, two_groups) for sample in samples)
    for sample, outcome in zip(samples, outcomes, strict=True):
        if two_groups and sample.classes:
            notes.append(f"The positive network is stronger where {sample.name} is {sample.classes[1]!r}.")
        if outcome.permuted:
            notes += permutation_notes(
                sample.name, outcome.permuted.exchangeability, settings["permutations"]
            )
    study = divide(Study(edge_major(fc, rows), method, outcomes))
    return Plan(cohort, cohort_rows, settings, samples, study, usable, connectomes, notes)


def _method(settings: Mapping[str, Any]) -> Method:
    control = settings["control"] if settings["covariates"] else []
    return Method(
        thresholds=tuple(sorted(settings["threshold"])),
        rule=settings["threshold_type"],
        spearman=settings["selection"] == "spearman",
        standardize=settings["standardize_edges"],
        partial_selection="selection" in control,
        residual_edges="edges" in control,
        partial_scores="scoring" in control,
        transform=settings["transform"] if settings["transform"] in ("box-cox", "rank") else None,
        ridge=tuple(sorted(settings["ridge"], reverse=True)),
        inner_folds=settings["inner_folds"],
    )


def _outcome(
    cohort: xr.Dataset,
    sample: Sample,
    rows: np.ndarray,
    settings: Mapping[str, Any],
    method: Method,
    two_groups: bool,
) -> Outcome:
    if two_groups and not sample.classes:
        raise InputError(
            f"A comparison of two groups needs a target with two values, but {sample.name!r} has "
            f"{len(np.unique(sample.target))}. Choose two with `where`, or analyse it on its own."
        )
    if two_groups and settings["transform"]:
        raise InputError("A transform has no meaning for two groups. Leave it out.")
    if (
        sample.site is not None
        and not adjusted(sample.target, make_nuisance(len(sample.rows), sample.site)).any()
    ):
        raise InputError(
            f"{sample.name!r} is constant within each site, so nothing is left to predict there."
        )
    seed = settings["seed"]
    folds = make_folds(cohort, sample, settings["cv"], settings["repeats"], seed)
    if method.candidates > 1:
        fewest = min(
            len(np.unique(sample.family[fold != number])) for fold in folds.fold for number in np.unique(fold)
        )
        if fewest < max(method.inner_folds, 2 * (1 + MIN_SPARE_ROWS)):
            raise InputError(
                f"A training fold has only {fewest} subjects or families, "
                f"too few for {method.inner_folds} inner folds."
            )
    permuted = None
    if settings["permutations"]:
        permuted = permuted_targets(sample, seed, folds.strata, keep_values=bool(method.transform))
    inner_order = random_orders(seed, "inner folds", range(1), sample.family.max() + 1)[0, sample.family]
    # Rows that only other targets use repeat one of this target's, and are never read.
    own = np.minimum(np.searchsorted(sample.rows, rows), len(sample.rows) - 1)
    design = Design(
        *(None if each is None else each[own] for each in (sample.covariates, sample.site, inner_order))
    )
    scorer = Scorer(sample.site, sample.covariates if method.partial_scores else None, two_groups)
    return Outcome(np.searchsorted(rows, sample.rows), sample.target, folds, design, scorer, permuted)


def with_study(plan: Plan, **changes: Any) -> Plan:
    return replace(plan, study=divide(replace(plan.study, **changes)))
