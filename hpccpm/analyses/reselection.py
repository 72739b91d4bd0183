"""Selecting a result's network again, from its cohort, with the target permuted."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from hpccpm.analyses.contrast_groups import specific_groups
from hpccpm.analyses.cpm_plan import SAMPLE_SETTINGS
from hpccpm.analyses.networks import read_network
from hpccpm.analyses.trial_design import design_trials
from hpccpm.analyses.trial_study import split_edges
from hpccpm.cohort.schema import phenotype_table
from hpccpm.errors import InputError
from hpccpm.kernels.edges import edge_major
from hpccpm.kernels.ranks import average_ranks
from hpccpm.kernels.scoring import Nuisance, adjusted, make_nuisance
from hpccpm.kernels.selection import critical_r
from hpccpm.kernels.transforms import fit_transform
from hpccpm.sampling.permutations import PermutedTargets, permuted_targets
from hpccpm.sampling.sample import Sample, prepare_sample

ANALYSES = ("cpm", "trials", "contrast")
EDGES_AT_ONCE = 1024


@dataclass(frozen=True)
class Reselection:
    edges: np.ndarray
    """(edge, observation) residuals with a norm of 1, or 0"""
    nuisance: Nuisance
    spearman: bool
    permuted: PermutedTargets
    critical: float | None
    """The |r| that the result's threshold asks for, if that is a single p-value."""

    def correlations(self, targets: np.ndarray) -> np.ndarray:
        """(target, edge) as the whole sample's selection saw them."""
        return _unit(targets, self.nuisance, self.spearman) @ self.edges.T


def strongest(correlations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(target, sign, edge) masks of the most positive and the most negative edges, `sizes` of each."""
    masks = np.zeros((len(correlations), 2, correlations.shape[1]), bool)
    for sign, (size, order) in enumerate(zip(sizes, (-correlations, correlations), strict=True)):
        if size:
            np.put_along_axis(
                masks[:, sign], np.argpartition(order, size - 1, axis=1)[:, :size], True, axis=1
            )
    return masks


def reselection(result: xr.Dataset, cohort: xr.Dataset, seed: int, setting: str) -> Reselection:
    """`setting` is the name under which the user gave the cohort."""
    analysis, settings = result.attrs["analysis"], json.loads(result.attrs["settings"])
    if analysis not in ANALYSES or settings["edges"] is not None:
        raise InputError(
            f"The null of an overlap selects each network again from all edges, so it needs a result of "
            f"{', '.join(ANALYSES)} that was run without `edges`. This one is: {result.attrs['title']}."
        )
    wrong = f"`{setting}` is not the cohort of the result ({result.attrs['title']})"
    if not set(result["subject"].values) <= set(cohort["subject"].values):
        raise InputError(f"{wrong}: it lacks some of the subjects. Give the cohort that was analysed.")
    # A splitter is saved only as its description. Folds do not enter the whole sample's selection.
    if settings.get("cv") not in phenotype_table(cohort):
        settings["cv"] = None
    fc, spearman = cohort["fc"].values, settings.get("selection") == "spearman"
    if analysis == "trials":
        sample, design, _ = design_trials(cohort, settings | {"seed": seed, "permutations": 1})
        target, permuted, nuisance = design.target, design.permuted, design.nuisance
        values, means = split_edges(fc, sample.rows, design.stratum)
        if settings["procedure"] == "takagi":
            values, nuisance = values + means[:, design.stratum], make_nuisance(len(target))
    else:
        sample = (
            specific_groups(cohort, settings)[0]
            if analysis == "contrast"
            else _sample(result, cohort, settings)
        )
        keep_values = bool(sample.classes or settings.get("transform") in ("box-cox", "rank"))
        target, permuted = sample.target, permuted_targets(sample, seed, keep_values=keep_values)
        covariates = sample.covariates if settings.get("control") != ["scoring"] else None
        covariates = average_ranks(covariates.T).T if spearman and covariates is not None else covariates
        values, nuisance = edge_major(fc, sample.rows).values, make_nuisance(len(target), None, covariates)
    for start in range(0, len(values), EDGES_AT_ONCE):
        values[start : start + EDGES_AT_ONCE] = _unit(
            values[start : start + EDGES_AT_ONCE], nuisance, spearman
        )
    thresholds = np.ravel(settings["threshold"])
    freedom = len(target) - max(1, len(nuisance.site_share)) - len(nuisance.basis)
    is_p = len(thresholds) == 1 and settings.get("threshold_type", "p") == "p"
    critical = float(critical_r(thresholds[0], np.array(freedom))) if is_p else None
    again = Reselection(values, nuisance, spearman, permuted, critical)

    whole = read_network(result, cohort, "whole_sample_network")
    masks = np.array([whole.positive, whole.negative])
    missed = (masks & ~strongest(again.correlations(target[None]), masks.sum(axis=1))[0]).sum()
    # Rounding may swap the last edge of each sign for the next.
    if missed > 2:
        raise InputError(
            f"{wrong}: selecting again misses {missed} of its {masks.sum()} edges. "
            "Give the cohort as it was analysed, with the same rows and values."
        )
    return again


def _sample(result: xr.Dataset, cohort: xr.Dataset, settings: dict[str, Any]) -> Sample:
    sample = prepare_sample(cohort, target_of(result), **{name: settings[name] for name in SAMPLE_SETTINGS})
    if settings["transform"] not in ("box-cox", "rank"):
        return sample
    everyone = np.ones(len(sample.rows), bool)
    return replace(sample, target=fit_transform(settings["transform"], sample.target[None], everyone)[0])


def target_of(result: xr.Dataset) -> str:
    return str(result["target"].item() if "target" in result.coords else result.attrs["target"])


def _unit(values: np.ndarray, nuisance: Nuisance, spearman: bool) -> np.ndarray:
    values = adjusted(average_ranks(values.astype(np.float64)) if spearman else values, nuisance)
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    return (values / np.where(norms > 0, norms, 1)).astype(np.float32)
