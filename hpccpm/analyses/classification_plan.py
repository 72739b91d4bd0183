"""From a cohort and `classify`'s settings to a checked study, before any long work."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from hpccpm.analyses.classification_confounds import make_confounds
from hpccpm.analyses.classification_scores import ClassScorer, class_names
from hpccpm.analyses.classification_study import Study
from hpccpm.analyses.networks import Network, read_network, refuse_circular
from hpccpm.analyses.results import permutation_notes
from hpccpm.errors import InputError
from hpccpm.kernels.edges import Edges, edge_major, take_edges
from hpccpm.kernels.method import Method
from hpccpm.sampling.folds import Folds, RandomFolds, make_folds
from hpccpm.sampling.permutations import permuted_targets
from hpccpm.sampling.sample import Sample, prepare_sample

SAMPLE_SETTINGS = ("cv", "covariates", "categorical", "where", "parents", "zygosity", "task_block")
FEWEST_TO_TRAIN_ON = 2
MAX_FIT_VALUES = 500_000_000
"""Observations x edges in one fit, which holds 20 bytes for each."""


@dataclass(frozen=True)
class Plan:
    cohort: xr.Dataset
    settings: Mapping[str, Any]
    sample: Sample
    classes: tuple[str, str]
    """The negative one, then the positive."""
    network: Network | None
    usable: np.ndarray
    """The study's edges, as positions among the cohort's."""
    study: Study
    notes: list[str]


def plan_classification(cohort: xr.Dataset, settings: Mapping[str, Any]) -> Plan:
    sample = prepare_sample(cohort, settings["target"], **{name: settings[name] for name in SAMPLE_SETTINGS})
    negative, positive, labels = class_names(sample, settings["positive"])
    seed, notes = settings["seed"], list(sample.notes)
    folds = _folds(cohort, sample, settings)
    for name, members in (negative, labels == 0), (positive, labels == 1):
        _check_class(f"{sample.name} = {name}", members, sample, folds, settings)

    network, usable = None, np.ones(cohort.sizes["edge"], bool)
    if settings["edges"] is not None:
        network, scored = read_network(settings["edges"], cohort), cohort.isel(observation=sample.rows)
        notes += refuse_circular(
            network,
            sample.subject_ids,
            settings["allow_circular"],
            cohort=scored,
            separate_ids=settings["separate_ids"],
        )
        usable = network.edges
        if not usable.any():
            raise InputError("edges: the network has no edges, so there is nothing to classify from.")
        if not len(network.subjects):
            notes.append(
                "A mask does not record whom it was selected on. It must not have been these subjects."
            )
        if network.absent:
            notes.append(f"The cohort lacks {network.absent:,} of the network's edges.")
    selection = None
    if settings["threshold"] is not None:
        selection = Method((settings["threshold"],), settings["threshold_type"], partial_selection=True)
    permuted = None
    if settings["permutations"]:
        permuted = permuted_targets(sample, seed, folds.strata, keep_values=True)
        notes += permutation_notes(sample.name, permuted.exchangeability, settings["permutations"])

    fc, pool = cohort["fc"].values, None
    if settings["random_edge_sets"]:
        pool, edges = _pool(edge_major(fc, sample.rows), usable, bool(selection))
    else:
        edges = edge_major(fc if usable.all() else fc[:, usable], sample.rows)
    study = Study(
        edges=edges,
        pool=pool,
        labels=labels,
        positive=float(sample.target[labels.argmax()]),
        folds=folds,
        confounds=make_confounds(sample),
        selection=selection,
        method=settings["method"],
        scorer=ClassScorer(sample.site),
        permuted=permuted,
        seed=seed,
    )
    if len(labels) * study.width > MAX_FIT_VALUES:
        raise InputError(
            f"A fit of {study.width:,} edges in {len(labels):,} observations passes the limit of "
            f"{MAX_FIT_VALUES:,} values. Give `edges`, or a `threshold` that selects fewer."
        )
    return Plan(cohort, settings, sample, (negative, positive), network, np.flatnonzero(usable), study, notes)


def _folds(cohort: xr.Dataset, sample: Sample, settings: Mapping[str, Any]) -> Folds:
    arguments = settings["cv"], settings["repeats"], settings["seed"], settings["stratified"]
    folds = make_folds(cohort, sample, *arguments)
    if isinstance(settings["cv"], int) and settings["stratified"]:
        # Permutations share no fits, so new folds cost nothing. Staying within both fold and site would
        # leave the labels of a small site hardly anywhere to go.
        return replace(folds, strata=None, redraw=RandomFolds(sample.family, *arguments))
    return folds


def _check_class(
    name: str, members: np.ndarray, sample: Sample, folds: Folds, settings: Mapping[str, Any]
) -> None:
    cv, groups = settings["cv"], len(np.unique(sample.family[members]))
    if isinstance(cv, int) and settings["stratified"] and groups < cv and groups > FEWEST_TO_TRAIN_ON:
        raise InputError(
            f"The class {name} has only {groups} subjects or families, too few for {cv} stratified folds. "
            f'Use cv={groups} or fewer, or "loo".'
        )
    fewest = min(members.sum() - np.bincount(fold[members]).max() for fold in folds.fold)
    if fewest < FEWEST_TO_TRAIN_ON:
        raise InputError(
            f"The class {name} is too small for {folds.description}: one fold leaves {fewest} of its "
            f"{members.sum()} observations to train on, and at least {FEWEST_TO_TRAIN_ON} are needed."
        )


def _pool(edges: Edges, usable: np.ndarray, selecting: bool) -> tuple[Edges, Edges]:
    """The edges to draw from, and the usable ones. An edge that never varies would handicap a random set."""
    drawable = (np.ptp(edges.values, axis=1) > 0) | (usable & ~usable.all())
    if usable.sum() >= drawable.sum() and not selecting:
        raise InputError(
            "random_edge_sets compares a network with others of its size, but every edge is in use. "
            "Give `edges` or a `threshold`."
        )
    pool, offered = (edges if mask.all() else take_edges(edges, mask) for mask in (drawable, usable))
    return pool, offered
