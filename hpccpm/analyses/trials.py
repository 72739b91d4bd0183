"""A network that tells a participant's trials apart (Takagi et al., 2018)."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.anova import anova_variables
from hpccpm.analyses.cpm_result import NETWORKS
from hpccpm.analyses.frozen import check_network, network_strengths
from hpccpm.analyses.identity import identifiers
from hpccpm.analyses.networks import NetworkSetting, read_network, refuse_circular
from hpccpm.analyses.results import (
    atlas_coordinates,
    exclusion_table,
    exclusion_variables,
    label_edges,
    long_table,
    records,
    result_attrs,
    text,
)
from hpccpm.analyses.trial_design import TrialDesign, check_folds, design_trials
from hpccpm.analyses.trial_study import TrialStudy, fixed_null, observe, retrained_null, split_edges
from hpccpm.engine.pvalues import max_statistic_p_value, p_value
from hpccpm.kernels.anova import two_way_anova
from hpccpm.sampling.sample import Sample
from hpccpm.settings import validated

PUBLISHED_NOTE = (
    "Takagi et al.'s published procedure: folds mix the trials of a block, and the ANOVA counts trials as "
    "independent. Both overstate the evidence, so its p-values are not valid tests."
)


@validated
def trials(
    cohort: xr.Dataset,
    target: Annotated[
        str, Field(description="Each trial's condition, of two, or a number such as a rating.")
    ],
    *,
    task_block: Annotated[
        options.Columns,
        Field(description="Columns that mark blocks of trials, or `[]` if each trial was randomised alone."),
    ],
    run: Annotated[
        options.Columns, Field(min_length=1, description="Columns that mark a participant's runs.")
    ] = ("run",),
    high: Annotated[
        str | int | float | None,
        Field(description="The condition of the high network. By default the one that sorts last."),
    ] = None,
    validation: Annotated[
        Sequence[Literal["within", "across"]],
        options.Listed,
        options.Distinct,
        Field(min_length=1, description="Hold out each of a participant's runs, each participant, or both."),
    ] = ("within", "across"),
    threshold: Annotated[
        options.Share, options.Number, Field(description="The two-sided p-value that selects edges.")
    ] = 0.01,
    edges: Annotated[
        NetworkSetting | None, Field(description="Score this network, from other people, and select none.")
    ] = None,
    allow_circular: options.AllowCircular = False,
    separate_ids: options.SeparateIds = False,
    procedure: Annotated[
        Literal["permutation", "takagi"],
        Field(description="`takagi` is the published one: folds of single trials, and an ANOVA's p-values."),
    ] = "permutation",
    where: options.Where = None,
    parents: options.Parents = (),
    permutations: options.Permutations = 1000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Score held-out trials by a high network less a low one, and test each participant and the group.

    Training trials select the edges that follow the target within runs. A participant's effect is the
    correlation, within runs, of their held-out scores with the target, and is tested by permuting blocks.
    The group's test across participants swaps whole participants' conditions and selects again, so it asks
    whether they have a network in common, with participants and not trials as its units.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=12, nodes=30, trials=48, condition_effect=3)
    >>> result = hpccpm.trials(cohort, target="condition", task_block="block", permutations=99)
    >>> result.group_p_value.values.tolist()
    [0.01, 0.01]
    """
    settings = {name: value for name, value in locals().items() if name != "cohort"}
    sample, design, notes = design_trials(cohort, settings)
    count = 0 if procedure == "takagi" else permutations
    with ExitStack() as stack:
        if edges is None:
            names: list[str] = list(validation)
            study = stack.enter_context(_share(cohort, sample, design, settings))
            fit = observe(study)
        else:
            names, fit = ["fixed"], _score_network(cohort, sample, design, settings, notes)
        score = fit["strength"][:, 0] - fit["strength"][:, 1]
        null, group_null = np.empty((2, count, *fit["r"].shape))
        for index, name in enumerate(names if count else []):
            if name != "within":
                # Other people chose these edges, so only the participant's own labels need to move.
                fixed = fixed_null(design, score[index], count)
                null[:, index], group_null[:, index] = fixed["permuted"], fixed["flipped"]
            if name != "fixed":
                group_null[:, index] = retrained_null(study, name, count, float(fit["r"][index].mean()))
            if name == "within":
                null[:, index] = group_null[:, index]

    by_person, by_trial = ("validation", "participant"), ("validation", "observation")
    r, group_null = fit["r"], group_null.mean(axis=2)
    result = xr.Dataset(
        {
            "trial_score": (by_trial, score),
            "strength": (("validation", "network", "observation"), fit["strength"]),
            "observed": ("observation", design.target if sample.classes else sample.target),
            "fold": ("observation", design.fold),
            "trial_count": ("participant", np.bincount(sample.subject)),
            "r": (by_person, r),
            "null": (("permutation", *by_person), null),
            "p_value": (by_person, p_value(r, null)),
            "p_corrected": (by_person, max_statistic_p_value(r, null, (1,))),
            "group_r": ("validation", r.mean(axis=1)),
            "group_null": (("permutation", "validation"), group_null),
            "group_p_value": ("validation", p_value(r.mean(axis=1), group_null)),
            **exclusion_variables([sample]),
        },
        {
            "validation": text(names),
            "network": text(NETWORKS),
            "participant": text(pd.unique(sample.subject_ids)),
            "subject": ("observation", text(sample.subject_ids)),
            "row": ("observation", sample.rows),
            **atlas_coordinates(cohort),
        },
    )
    if len(sample.rows) > 2 * result.sizes["participant"]:
        table = two_way_anova(score, design.target, sample.subject)
        result = result.merge(anova_variables(table, "validation", target, "participant"))
        result = result if procedure == "takagi" else result.drop_vars("anova_p")
    if edges is None:
        result = _with_networks(result, fit, cohort, notes)
    notes += [PUBLISHED_NOTE] if procedure == "takagi" else _test_notes(names, design, count)
    title = f"{target} in {len(sample.rows):,} trials of {result.sizes['participant']:,} participants: "
    title += "Takagi's procedure" if procedure == "takagi" else f"{count:,} permutations"
    attrs = result_attrs("trials", f"Network score for {title}", [*sample.notes, *notes], settings)
    return result.assign_attrs(attrs, target=target)


def _share(cohort: xr.Dataset, sample: Sample, design: TrialDesign, settings: Mapping[str, Any]) -> Any:
    check_folds(sample, design, settings["validation"])
    deviations, means = split_edges(cohort["fc"].values, sample.rows, design.stratum)
    validations, published = tuple(settings["validation"]), settings["procedure"] == "takagi"
    return engine.share(TrialStudy(design, deviations, means, settings["threshold"], validations, published))


def _score_network(
    cohort: xr.Dataset, sample: Sample, design: TrialDesign, settings: Mapping[str, Any], notes: list[str]
) -> engine.Arrays:
    network = read_network(settings["edges"], cohort)
    notes += check_network(network) + refuse_circular(
        network,
        sample.subject_ids,
        settings["allow_circular"],
        cohort=cohort.isel(observation=sample.rows),
        separate_ids=settings["separate_ids"],
    )
    strengths = network_strengths(network, cohort["fc"].values[sample.rows])
    return {"strength": strengths[None, :2], "r": design.effects(strengths[2:], design.target)}


def _with_networks(
    result: xr.Dataset, fit: engine.Arrays, cohort: xr.Dataset, notes: list[str]
) -> xr.Dataset:
    names = list(result["validation"].values)
    frequency = fit["frequency"][names.index("across") if "across" in names else 0]
    for name, sizes in zip(names, fit["size"], strict=True):
        if empty := int((~sizes.any(axis=0)).sum()):
            notes.append(
                f"{name}: no edges selected for {empty:,} of {sizes.shape[1]:,} trials, which score 0."
            )
    return result.assign(
        network_size=(("validation", "network", "observation"), fit["size"]),
        selection_frequency=(("network", "edge"), frequency),
        common_network=(("network", "edge"), frequency == 1),
        whole_sample_network=(("network", "edge"), fit["network"][0]),
    ).assign(identifiers(cohort, result["row"].values))


def _test_notes(names: list[str], design: TrialDesign, count: int) -> list[str]:
    notes = ["The ANOVA's F values are descriptive: they count trials as independent."]
    if count and "within" in names:
        notes.append("within: the group's p says that some participants have a network, not that most do.")
    for name in sorted(set(names) - {"within"}) if count else []:
        # Swapping everybody's conditions swaps the two selected networks too, and changes nothing.
        smallest = max(1 / (1 + count), 0.5 ** int(design.family.max() + (name == "fixed")))
        notes.append(
            f"{name}: the group's test swaps whole participants' conditions. "
            f"Its smallest attainable p is {smallest:.2g}."
        )
    return notes


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    found = result.assign(significant_participants=(result["p_corrected"] <= 0.05).sum("participant"))
    tested = ["group_p_value", "significant_participants"] if result.sizes["permutation"] else []
    scores = result["trial_score"].to_dataset("validation").assign(observed=result["observed"])
    written = {
        "scores": long_table(found, ["group_r", *tested]),
        "participants": long_table(result, ["r", "p_value", "p_corrected", "trial_count"]),
        "trials": scores.to_dataframe()[["subject", "row", "observed", *result["validation"].values]],
        "excluded": exclusion_table(result),
    }
    if "anova_f" in result:
        written["anova"] = long_table(result, ["anova_f", "freedom", "residual_freedom", "anova_p"])
    if "anova_p" in result:
        written["scores"] = written["anova"]
    if "common_network" in result:
        table = long_table(result, ["selection_frequency", "common_network", "whole_sample_network"])
        written["edges"] = label_edges(result, table[table["common_network"] | table["whole_sample_network"]])
    return written


def summary(result: xr.Dataset) -> dict[str, Any]:
    written = tables(result)
    common = result["common_network"].sum("edge").to_series().to_dict() if "edges" in written else None
    return {
        "target": result.attrs["target"],
        "observations": result.sizes["observation"],
        "subjects": result.sizes["participant"],
        "excluded": result.sizes["excluded"],
        "permutations": result.sizes["permutation"],
        "common_edges": common,
        **{name: records(written[name]) for name in ("scores", "participants", "anova") if name in written},
    }


ANALYSIS = Analysis(trials, tables, summary)
