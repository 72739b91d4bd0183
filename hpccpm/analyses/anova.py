"""A network's score in two groups at several sites: the group x site analysis of variance."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.frozen import check_network, network_strengths, new_sample
from hpccpm.analyses.masks import SIGNS
from hpccpm.analyses.networks import NetworkSetting, read_network
from hpccpm.analyses.results import (
    exclusion_table,
    exclusion_variables,
    long_table,
    permutation_notes,
    records,
    result_attrs,
    text,
)
from hpccpm.cohort.schema import check_cohort, site_column
from hpccpm.engine.pvalues import max_statistic_p_value, p_value
from hpccpm.errors import InputError, some
from hpccpm.kernels.anova import Anova, two_way_anova
from hpccpm.sampling.permutations import PermutedTargets, permuted_targets
from hpccpm.sampling.sample import Sample
from hpccpm.settings import validated

_VALUES_PER_TASK = 2_000_000
_PLAIN_SAMPLE = {"covariates": (), "categorical": (), "outlier_sd": None, "transform": None, "task_block": ()}


@validated
def anova(
    cohort: xr.Dataset,
    target: Annotated[str, Field(description="The phenotype that holds the two groups.")],
    *,
    edges: Annotated[
        NetworkSetting | Annotated[dict[str, NetworkSetting], Field(min_length=1)],
        Field(description="A network, or several under names of your own, which are corrected for together."),
    ],
    site: Annotated[
        str | None, Field(description="The second factor. By default the cohort's site column.")
    ] = None,
    allow_circular: options.AllowCircular = False,
    separate_ids: options.SeparateIds = False,
    where: options.Where = None,
    parents: options.Parents = (),
    zygosity: options.Zygosity = (),
    permutations: options.Permutations = 1000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Analyse a network's score, its positive strength less its negative one, by group and by site.

    Sums of squares are of Type III, so each site counts equally in the groups' difference. That difference
    is also tested by permuting the groups within sites, which needs neither normal errors nor unrelated
    subjects, and allows for every network that was tried.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=150, nodes=40, sites=3)
    >>> result = hpccpm.anova(cohort, target="diagnosis", edges=cohort.planted, permutations=99)
    >>> result.p_value.item()
    0.01
    """
    settings = {name: value for name, value in locals().items() if name != "cohort"}
    check_cohort(cohort)
    if not (site := site or site_column(cohort)):
        raise InputError(
            "The cohort has no site column. Name the second factor as `site`, or use `strength`."
        )
    if site_column(cohort) not in (None, site):
        raise InputError(
            f"site={site!r} would ignore the cohort's sites, {site_column(cohort)!r}. Leave it out."
        )
    cohort, notes, scores = cohort.assign_attrs(site_column=site), [], []
    named = isinstance(edges, dict) and not set(edges) <= set(SIGNS)
    networks = edges if named else {"network": edges}
    for name, setting in networks.items():
        network = read_network(setting, cohort)
        sample, sample_notes = new_sample(cohort, target, network, _PLAIN_SAMPLE | settings)
        notes += [f"{name}: " * named + note for note in check_network(network)] + sample_notes
        scores.append(network_strengths(network, cohort["fc"].values[sample.rows])[2])
    group, level = _factors(sample, site)
    values = np.array(scores)
    table, null = two_way_anova(values, group, level), np.empty((0, len(values)))
    if permutations:
        permuted = permuted_targets(replace(sample, target=group), seed)
        notes += permutation_notes(target, permuted.exchangeability, permutations)
        size = max(1, _VALUES_PER_TASK // values.size)
        work = engine.Work("permutations", permutations, _permute, size, smallest_block=min(100, size))
        null = engine.run(work, (values, level, permuted))["f"]

    assert sample.classes is not None
    labels = [f"{each:g}" if isinstance(each, float) else each for each in sample.classes]
    cells, difference = pd.DataFrame(values.T).groupby([level, group]), table.slope.mean(axis=1)
    by_cell, shape = ("site", "group", "network"), (level.max() + 1, 2, -1)
    result = anova_variables(table, "network", target, site).assign(
        score=(("network", "observation"), values),
        observed=("observation", sample.target),
        difference=("network", difference),
        cohens_d=("network", difference / np.where(table.residual_sd > 0, table.residual_sd, np.inf)),
        null=(("permutation", "network"), null),
        p_value=("network", p_value(table.f[:, 0], null)),
        p_corrected=("network", max_statistic_p_value(table.f[:, 0], null, (0,))),
        cell_mean=(by_cell, cells.mean().to_numpy().reshape(shape)),
        cell_sd=(by_cell, cells.std().to_numpy().reshape(shape)),
        cell_size=(by_cell[:2], cells.size().to_numpy().reshape(-1, 2)),
        **exclusion_variables([sample]),
    )
    result = result.assign_coords(
        network=text(networks),
        site=text(sample.site_names),
        group=text(labels),
        subject=("observation", text(sample.subject_ids)),
        row=("observation", sample.rows),
    )
    notes.append(
        f"Differences are of {target} = {labels[1]} less {target} = {labels[0]}, averaged over sites."
    )
    notes.append("anova_p assumes unrelated subjects and equal variances. p_value is the permutation test.")
    title = f"{target} x {site} ANOVA of {len(group):,} subjects: {permutations:,} permutations"
    return result.assign_attrs(result_attrs("anova", title, notes, settings), target=target)


def anova_variables(table: Anova, dimension: str, first: str, second: str) -> xr.Dataset:
    terms = text([first, second, f"{first} x {second}"])
    variables: Mapping[str, Any] = {
        "anova_f": ((dimension, "term"), table.f),
        "anova_p": ((dimension, "term"), table.p),
        "freedom": ("term", table.freedom),
        "residual_freedom": table.residual_freedom,
    }
    return xr.Dataset(variables, {"term": terms})


def _factors(sample: Sample, site: str) -> tuple[np.ndarray, np.ndarray]:
    assert sample.site is not None
    if not sample.classes:
        raise InputError(
            f"An ANOVA needs two groups, but {sample.name!r} has {len(np.unique(sample.target))} values. "
            "Choose two with `where`, or use `strength`."
        )
    if (again := pd.Series(sample.subject).duplicated()).any():
        raise InputError(
            f"{some(pd.unique(sample.subject_ids[again]))} have several observations. Keep one each with "
            "`where`, or use `trials` to compare conditions within participants."
        )
    group = (sample.target == sample.target.max()) - 0.5
    if (alone := pd.Series(group).groupby(sample.site).nunique().to_numpy() < 2).any():
        raise InputError(
            f"{site} {some(sample.site_names[alone])} holds only one of the groups, whose effect cannot be "
            "told from the site's. Leave it out with `where`."
        )
    if len(group) <= 2 * len(alone):
        raise InputError(f"Each group has one subject at each {site}, which leaves no error to test against.")
    return group, sample.site


def _permute(data: tuple[np.ndarray, np.ndarray, PermutedTargets], permutations: range) -> engine.Arrays:
    values, level, permuted = data
    return {"f": two_way_anova(values, permuted(permutations)[:, None], level).f[..., 0]}


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    main = result.isel(term=0, drop=True)
    scores = result["score"].to_dataset("network").to_dataframe()
    return {
        "scores": long_table(main, ["difference", "cohens_d", "anova_f", "p_value", "p_corrected"]),
        "anova": long_table(result, ["anova_f", "freedom", "residual_freedom", "anova_p"]),
        "cells": long_table(result, ["cell_mean", "cell_sd", "cell_size"]),
        "strengths": scores[["subject", "row", *result["network"].values]],
        "excluded": exclusion_table(result),
    }


def summary(result: xr.Dataset) -> dict[str, Any]:
    written = tables(result)
    return {
        "target": result.attrs["target"],
        "subjects": result.sizes["observation"],
        "excluded": result.sizes["excluded"],
        "permutations": result.sizes["permutation"],
        **{name: records(written[name]) for name in ("scores", "anova")},
    }


ANALYSIS = Analysis(anova, tables, summary)
