"""Virtual lesions: what CPM still predicts without a group of nodes, or from it alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.cpm import cpm
from hpccpm.analyses.cpm_plan import Plan, plan_cpm, with_study
from hpccpm.analyses.cpm_result import finish, headline, label_scores, observed_scores
from hpccpm.analyses.cpm_study import TASK_VALUES, Study, merge_scores, null_scores, observe, score_part
from hpccpm.analyses.results import exclusion_table, long_table, records, text
from hpccpm.analyses.scores import significance
from hpccpm.cohort.schema import edge_nodes, node_table
from hpccpm.errors import InputError, suggestion
from hpccpm.kernels.lesions import Lesions
from hpccpm.kernels.regression import MODELS
from hpccpm.kernels.scoring import adjusted, make_nuisance
from hpccpm.kernels.steiger import steiger_z
from hpccpm.sampling.randomness import random_orders
from hpccpm.sampling.sample import label
from hpccpm.settings import inherits, validated

MAX_LESIONS = 1000


@validated
@inherits(cpm, without=["bootstraps"])
def lesion(
    cohort: xr.Dataset,
    target: Any,
    *,
    by: Annotated[str, Field(description="The atlas column whose values are the groups of nodes.")],
    groups: Annotated[
        Sequence[Any], options.Listed, Field(description="The groups to lesion; by default all.")
    ] = (),
    pairs: Annotated[
        bool, Field(description="Also lesion the edges within each group and between each two.")
    ] = False,
    mode: Annotated[
        Literal["remove", "keep"], Field(description="Remove a lesion's edges, or keep only them.")
    ] = "remove",
    random_lesions: Annotated[
        options.Resamples, Field(description="Size-matched lesions behind `p_drop`.")
    ] = 1000,
    **keywords: Any,
) -> xr.Dataset:
    """Repeat CPM without the edges that touch each group of nodes, or with only those.

    `p_value` asks whether any prediction remains. `p_drop` asks whether the group matters more than
    random nodes of the same number do. `steiger_z` only describes the change from the intact model.
    """
    own = {"by": by, "groups": groups, "pairs": pairs, "mode": mode, "random_lesions": random_lesions}
    plan = plan_cpm(cohort, {"target": target, **own, **keywords})
    names, lesions = _define_lesions(plan, by, groups, pairs, mode == "keep")
    plan = with_study(plan, lesions=lesions)
    with engine.share(plan.study) as study:
        fits = observe(study)
        scores = observed_scores(plan, fits)
        random = _random_lesion_scores(study, random_lesions, keywords["seed"], scores)
        null = null_scores(study, keywords["permutations"], scores, headline(plan, scores))

    observed, null_array, random_array = (
        label_scores(plan, array, *leading).sel(model=list(MODELS))
        for array, leading in [(scores, []), (null, ["permutation"]), (random, ["random_lesion"])]
    )

    def lesioned(array: xr.DataArray, *leading: str) -> xr.DataArray:
        return array.isel(variant=slice(1, None)).rename(variant="lesion").transpose(*leading, "lesion", ...)

    result = xr.Dataset(
        {"score": lesioned(observed), "null": lesioned(null_array, "permutation")}, {"lesion": text(names)}
    )
    tried = ["lesion", "target", "model"]
    result["p_value"], result["p_corrected"] = significance(result["score"], result["null"], tried)
    result["random_score"] = lesioned(random_array, "random_lesion")
    telling = 1 if mode == "keep" else -1
    result["p_drop"], result["p_drop_corrected"] = significance(
        telling * result["score"], telling * result["random_score"], tried
    )
    result["intact_score"] = observed.isel(variant=0)
    result["intact_p_value"] = significance(result["intact_score"], null_array.isel(variant=0), ["model"])[0]
    result["steiger_z"] = ("lesion", "target", "model"), _steiger(plan, fits, observed.sel(metric="r").values)
    result["edges_used"] = "lesion", np.array([usable.sum() for usable in lesions.usable()][1:])
    notes = ["steiger_z is descriptive: cross-validated predictions are not independent. p_drop is the test."]
    return finish(plan, result, "lesion", f"Lesions by {by} ({mode}) in CPM", notes)


def _define_lesions(
    plan: Plan, by: str, wanted: Sequence[Any], pairs: bool, keep: bool
) -> tuple[list[str], Lesions]:
    nodes = node_table(plan.cohort)
    if by not in nodes:
        raise InputError(f"by: the atlas has no column {by!r}. {suggestion(by, nodes)}")
    group, values = pd.factorize(nodes[by], sort=True)
    names = list(map(label, values))
    for name in map(str, wanted):
        if name not in names:
            raise InputError(f"groups: no node has {by} = {name!r}. {suggestion(name, names)}")
    chosen = sorted({names.index(str(name)) for name in wanted}) or list(range(len(names)))
    count = len(chosen) + pairs * len(chosen) * (len(chosen) + 1) // 2
    if not 1 <= count <= MAX_LESIONS:
        raise InputError(
            f"by={by!r} gives {count:,} lesions, and 1 to {MAX_LESIONS:,} can be run. Name some `groups`."
        )
    ends = [(one, -1) for one in chosen] + (list(combinations_with_replacement(chosen, 2)) if pairs else [])
    labels = [names[one] if other < 0 else f"{names[one]} - {names[other]}" for one, other in ends]
    first, second = (np.broadcast_to(end, plan.usable.shape)[plan.usable] for end in edge_nodes(plan.cohort))
    return labels, Lesions(group[None].astype(np.int64), np.array(ends), first, second, keep)


def _random_lesion_scores(shared: engine.Shared, count: int, seed: int, observed: np.ndarray) -> np.ndarray:
    """Shuffling the nodes' groups gives every lesion a random twin with as many nodes and edges."""
    if not count:
        return np.empty((0, *observed.shape))
    block_size = max(1, TASK_VALUES // (5 * observed.shape[1] * shared.data.edges.values.shape[1]))
    work = engine.Work("random lesions", count, partial(_score_shuffled_groups, seed), min(block_size, 250))
    return engine.run(work, shared)["score"]


def _score_shuffled_groups(seed: int, study: Study, shuffles: range) -> engine.Arrays:
    assert study.lesions is not None
    group = study.lesions.group[0]
    study = replace(
        study,
        lesions=study.lesions._replace(group=group[random_orders(seed, "lesions", shuffles, len(group))]),
    )
    (scores,) = merge_scores(
        study, None, [score_part(study, None, part) for part in range(len(study.parts))]
    )["score"]
    lesioned = np.array(np.split(scores[:, 1:], len(shuffles), axis=1))
    return {"score": np.insert(lesioned, 0, scores[:, 0], axis=2)}


def _steiger(plan: Plan, fits: list[engine.Arrays], r: np.ndarray) -> np.ndarray:
    """Lesioned against intact, as (lesion, target, model), from r as (target, variant, model)."""
    values = []
    for sample, outcome, fit, scores in zip(plan.samples, plan.study.outcomes, fits, r, strict=True):
        nuisance = make_nuisance(len(sample.rows), outcome.scorer.site, outcome.scorer.covariates)
        guess = adjusted(fit["predictions"][:, :, : len(MODELS)], nuisance)
        guess /= np.maximum(np.linalg.norm(guess, axis=-1, keepdims=True), np.finfo(float).tiny)
        agreement = (guess[:, 1:] * guess[:, :1]).sum(axis=-1).mean(axis=0)
        size = len(sample.rows) - len(nuisance.basis) - max(0, len(nuisance.site_share) - 1)
        values.append(steiger_z(scores[1:], scores[:1], agreement, size))
    return np.stack(values, axis=1)


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    columns = ["score", "intact_score", "p_value", "p_corrected", "p_drop", "p_drop_corrected", "steiger_z"]
    table = long_table(result, [*columns, "edges_used"])
    table["steiger_z"] = table["steiger_z"].where(table["metric"] == "r")
    main = table.loc[(table["model"] == "combined") & (table["metric"] == "r")]
    scores = main.drop(columns=["intact_score", "edges_used"]).rename(columns={"score": "combined r"})
    return {
        "scores": scores.drop(columns=["model", "metric"]),
        "lesions": table,
        "excluded": exclusion_table(result),
    }


def summary(result: xr.Dataset) -> dict[str, Any]:
    return {
        "target": result.attrs["target"],
        "subjects": len(set(result["subject"].values)),
        "intact": records(long_table(result, ["intact_score", "intact_p_value"])),
        "lesions": records(tables(result)["scores"]),
    }


ANALYSIS = Analysis(lesion, tables, summary)
