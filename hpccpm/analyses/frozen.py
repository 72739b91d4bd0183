"""Testing values that were not fitted to the sample: a frozen model's, or a network's strength."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from hpccpm import engine
from hpccpm.analyses.cpm_plan import SAMPLE_SETTINGS
from hpccpm.analyses.networks import Network, refuse_circular
from hpccpm.analyses.results import exclusion_variables, permutation_notes, text
from hpccpm.analyses.scores import Predictions
from hpccpm.errors import InputError
from hpccpm.kernels.model import Model, apply_model
from hpccpm.kernels.transforms import fit_transform
from hpccpm.sampling.bootstrap import Bootstrap, make_bootstrap
from hpccpm.sampling.permutations import PermutedTargets, permuted_targets
from hpccpm.sampling.sample import MAX_MISSING_SHARE, Sample, prepare_sample

NOT_INHERITED = (
    *("cv", "repeats", "threshold", "threshold_type", "selection", "standardize_edges", "ridge"),
    *("inner_folds", "edges", "connectomes", "control", "target"),
)
"""Those of `cpm`'s settings that concern fitting, and its list of targets."""
_VALUES_PER_TASK = 2_000_000
Statistic = Callable[[np.ndarray], np.ndarray]


def check_network(network: Network) -> list[str]:
    """Refuse a network that is empty, or of which the cohort lacks too much. Return notes on the rest."""
    total = int(network.edges.sum()) + network.absent
    if not total:
        raise InputError("The network has no edges, so there is nothing to apply.")
    lacking = f"The cohort lacks {network.absent:,} of the network's {total:,} edges"
    if network.absent > MAX_MISSING_SHARE * total:
        raise InputError(f"{lacking}, and at most {MAX_MISSING_SHARE:.0%} may be missing.")
    return [f"{lacking}, which add nothing."] if network.absent else []


def new_sample(
    cohort: xr.Dataset, target: str, network: Network, settings: Mapping[str, Any]
) -> tuple[Sample, list[str]]:
    """The observations to score, none of which may have helped to select the network, and notes on them."""
    sample = prepare_sample(
        cohort, target, **{name: settings[name] for name in SAMPLE_SETTINGS if name != "cv"}
    )
    if settings["transform"] in ("box-cox", "rank"):
        everyone = np.ones(len(sample.rows), bool)
        sample = replace(
            sample, target=fit_transform(settings["transform"], sample.target[None], everyone)[0]
        )
    circular = refuse_circular(
        network,
        sample.subject_ids,
        settings["allow_circular"],
        cohort=cohort.isel(observation=sample.rows),
        separate_ids=settings["separate_ids"],
    )
    if not len(network.subjects):
        circular.append(
            "A mask does not record whom it was selected on. It must not have been these subjects."
        )
    return sample, [*circular, *sample.notes]


def network_strengths(network: Network, fc: np.ndarray) -> np.ndarray:
    """(3, observation): the positive edges' sum, the negative ones', and the first less the second.

    A missing edge takes its mean over these observations.
    """
    masks, values = np.stack([network.positive, network.negative])[:, network.edges], fc[:, network.edges]
    mean = np.nansum(values, axis=0, dtype=np.float64) / np.maximum(np.isfinite(values).sum(axis=0), 1)
    weight = np.array([[1.0, 0], [0, 1], [1, -1]]) @ masks
    return apply_model(Model(masks, mean, weight, 0.0), values) + (weight @ mean)[:, None]


def score_fixed(
    predictions: Predictions, sample: Sample, settings: Mapping[str, Any], label: xr.DataArray
) -> tuple[xr.Dataset, list[str]]:
    """Scores, intervals and the null of one repeat's predictions, with notes. `label` names their axis."""
    count, seed, scorer = settings["permutations"], settings["seed"], predictions.scorer
    axes, notes = (label.dims[0], "metric"), []
    scores = predictions.score()
    null = np.empty((0, *scores.shape))
    if scorer.site is not None and scorer.site is sample.site:
        notes.append("Scores and their tests are within sites: differences between site means do not count.")
    if scorer.covariates is not None:
        notes.append(f"r and spearman are partial, given {', '.join(settings['covariates'])}.")
    if count:
        permuted = permuted_targets(sample, seed, keep_values=scorer.auc and "q2" not in scorer.metrics)
        notes += permutation_notes(sample.name, permuted.exchangeability, count)
        block_size = max(1, _VALUES_PER_TASK // predictions.values.size)
        work = engine.Work("permutations", count, _permute, block_size, smallest_block=min(100, block_size))
        null = engine.run(work, (predictions, permuted))["score"]
    intervals = predictions.intervals(make_bootstrap(sample, seed), settings["bootstraps"])
    result = xr.Dataset(
        {
            "score": (axes, scores),
            "null": (("permutation", *axes), null),
            "interval": ((*axes, "bound"), intervals),
            "observed": ("observation", sample.target),
            "family": ("observation", sample.family),
            **exclusion_variables([sample]),
        },
        {
            axes[0]: text(label.values),
            "metric": text(scorer.metrics),
            "bound": text(["low", "high"]),
            "subject": ("observation", text(sample.subject_ids)),
            "row": ("observation", sample.rows),
        },
    )
    if sample.covariates is not None:
        result["covariate_terms"] = ("observation", "term"), sample.covariates
    if sample.site is not None and scorer.site is sample.site:
        result = result.assign_coords(site=text(sample.site_names)).assign(
            site_number=("observation", sample.site),
            site_size=("site", np.bincount(sample.site)),
            pooled_score=(axes, predictions.pooled().score()),
            site_score=(("site", *axes), predictions.by_site()),
        )
    return result, notes


def _permute(data: tuple[Predictions, PermutedTargets], permutations: range) -> engine.Arrays:
    predictions, permuted = data
    return {
        "score": predictions.scorer(predictions.values.repeat(len(permutations), 0), permuted(permutations))
    }


def bootstrap_draws(statistic: Statistic, bootstrap: Bootstrap, count: int) -> np.ndarray:
    """(resample, ...) values of a function of rows."""
    work = engine.Work("bootstraps", count, _resample, block_size=250, smallest_block=50)
    return engine.run(work, (statistic, bootstrap))["value"]


def _resample(data: tuple[Statistic, Bootstrap], resamples: range) -> engine.Arrays:
    statistic, bootstrap = data
    return {"value": np.array([statistic(rows) for rows in bootstrap(resamples)])}


def with_bounds(result: xr.Dataset, name: str = "interval") -> tuple[xr.Dataset, list[str]]:
    """An interval's ends as variables of their own, for a table, and their names."""
    bounds = {f"{name}_{bound}": result[name].sel(bound=bound, drop=True) for bound in ("low", "high")}
    return result.assign(bounds), list(bounds)


def sample_summary(result: xr.Dataset) -> dict[str, Any]:
    return {
        "target": result.attrs.get("target"),
        "observations": result.sizes["observation"],
        "subjects": len(set(result["subject"].values)),
        "excluded": result.sizes.get("excluded", 0),
        "permutations": result.sizes.get("permutation", 0),
    }
