"""The edges that two networks share, and whether they are more than chance would give."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.cpm_result import NETWORKS
from hpccpm.analyses.identity import PROBE
from hpccpm.analyses.networks import (
    NetworkSetting,
    ResultSetting,
    check_same_nodes,
    is_result,
    read_network,
    read_result,
    refuse_circular,
)
from hpccpm.analyses.reselection import Reselection, reselection, strongest, target_of
from hpccpm.analyses.results import atlas_coordinates, label_edges, long_table, records, result_attrs, text
from hpccpm.cohort.schema import check_cohort
from hpccpm.cohort.store import open_cohort
from hpccpm.engine.pvalues import p_value
from hpccpm.errors import InputError
from hpccpm.settings import FROM_STEP_OR_FILE, validated

CORRELATIONS_PER_TASK = 8_000_000
PUBLISHED_NOTE = (
    "Takagi et al.'s published null: both targets are permuted, and the networks shrink to their size by "
    "chance. Larger networks overlap more by chance alone, so its p-value is not a valid test."
)
CohortSetting = Annotated[xr.Dataset | str | Path, FROM_STEP_OR_FILE]


class Side(NamedTuple):
    masks: np.ndarray
    """(sign, edge) with the positive network rising with the untransformed target"""
    direction: int
    again: Reselection | None

    def correlations(self, permutations: range) -> np.ndarray:
        assert self.again is not None
        return self.direction * self.again.correlations(self.again.permuted(permutations))


@validated
def overlap(
    first: ResultSetting,
    *,
    second: Annotated[
        NetworkSetting, Field(description="A result from other subjects, or masks such as published ones.")
    ],
    cohort: Annotated[CohortSetting, Field(description="The cohort that `first` was computed on.")],
    second_cohort: Annotated[
        CohortSetting | None, Field(description="The cohort that `second` was computed on, if it is another.")
    ] = None,
    network: Annotated[
        Literal["common", "whole_sample"],
        Field(description="Take each result's edges common to all folds, or those of its whole sample."),
    ] = "common",
    procedure: Annotated[
        Literal["size_matched", "takagi"],
        Field(description="`takagi` is the published null, which does not keep the networks' sizes."),
    ] = "size_matched",
    allow_circular: Annotated[
        bool, Field(description="Allow two networks that were selected on the same subjects.")
    ] = False,
    separate_ids: options.SeparateIds = False,
    permutations: options.Permutations = 1000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Count the edges that are in both networks with the same sign, and test the count by permutation.

    One network stays fixed while the other's target is permuted, as its own analysis would permute it,
    and the strongest edges of each sign are taken in their real numbers. Then the roles are swapped, and
    the larger p-value stands. The shared edges are a network that later steps can use on new subjects.

    Examples
    --------
    >>> import hpccpm
    >>> a, b = (hpccpm.simulate(subjects=300, nodes=40, seed=seed, population=0) for seed in (1, 2))
    >>> one, other = (hpccpm.cpm(each, "score", permutations=0, bootstraps=0) for each in (a, b))
    >>> result = hpccpm.overlap(one, second=other, cohort=a, second_cohort=b, permutations=99)
    >>> float(result.p_value)
    0.01
    """
    settings = dict(locals())
    cohorts = [_open(cohort), _open(cohort if second_cohort is None else second_cohort)]
    results = [read_result(first), *([read_result(second)] if is_result(second) else [])]
    notes: list[str] = []
    if len(results) == 2:
        check_same_nodes(results[1], cohorts[0])
        if not np.array_equal(cohorts[0]["edge"], cohorts[1]["edge"]):
            raise InputError("The two cohorts hold different edges. Select the same ones along 'edge'.")
    names = ["cohort", "second_cohort"]
    sides = [
        _side(result, cohorts[index], f"{network}_network", seed + index * 2**32, names[index], notes)
        for index, result in enumerate(results)
    ]
    if len(results) == 2:
        notes += _check_apart(results, cohorts, allow_circular, separate_ids)
    else:
        given = read_network(second, cohorts[0])
        sides.append(Side(np.array([given.positive, given.negative]), 1, None))
        notes.append("`second` is a mask, so only `first` is permuted. It must come from other subjects.")
    if procedure == "takagi" and not all(side.again and side.again.critical for side in sides):
        raise InputError("procedure: takagi needs two results that each selected edges at one p-value.")

    masks = np.array([side.masks for side in sides])
    shared = masks.all(axis=0)
    moved = ["both"] if procedure == "takagi" else ["first", "second"][: len(results)]
    null = np.empty((0, len(moved)), int)
    if permutations:
        function = _permute_both if procedure == "takagi" else partial(_permute_each, len(moved))
        size = max(1, min(500, CORRELATIONS_PER_TASK // shared.shape[1]))
        null = engine.run(engine.Work("permutations", permutations, function, size, min(64, size)), sides)[
            "count"
        ]
    each = p_value(np.full(len(moved), shared.sum()), null)
    result = xr.Dataset(
        {
            "common_network": (("network", "edge"), shared),
            "source_network": (("source", "network", "edge"), masks),
            "shared_edges": ("network", shared.sum(axis=1)),
            "opposite_edges": (masks[0] & masks[1, ::-1]).sum(),
            "null": (("permutation", "permuted"), null),
            "p_permuted": ("permuted", each),
            "p_value": each.max(),
            PROBE: xr.concat(
                [own[PROBE].reset_coords(drop=True) for own in results], "observation", join="outer"
            ),
        },
        {
            "network": text(NETWORKS),
            "source": text(["first", "second"]),
            "permuted": text(moved),
            "subject": ("observation", text(np.concatenate([own["subject"].values for own in results]))),
            **atlas_coordinates(cohorts[0]),
        },
    )
    if (opposite := int(result["opposite_edges"])) > shared.sum():
        notes.append(f"{opposite} edges have opposite signs in the two. Do the targets point the same way?")
    notes += [PUBLISHED_NOTE] if procedure == "takagi" else []
    target = " and ".join(map(target_of, results))
    title = f"Overlap of the networks of {target}{' and a mask' * (len(results) == 1)}"
    title += f": {permutations:,} permutations"
    return result.assign_attrs(result_attrs("overlap", title, notes, settings), target=target)


def _open(cohort: xr.Dataset | str | Path) -> xr.Dataset:
    cohort = cohort if isinstance(cohort, xr.Dataset) else open_cohort(cohort)
    check_cohort(cohort)
    return cohort


def _side(
    result: xr.Dataset, cohort: xr.Dataset, variable: str, seed: int, name: str, notes: list[str]
) -> Side:
    network = read_network(result, cohort, variable)
    direction = -1 if result.attrs.get("transform") == "reciprocal" else 1
    if direction < 0:
        notes.append(f"The reciprocal is undone: here the positive network rises with {target_of(result)}.")
    masks = np.array([network.positive, network.negative][::direction])
    return Side(masks, direction, reselection(result, cohort, seed, name))


def _check_apart(
    results: list[xr.Dataset], cohorts: list[xr.Dataset], allow: bool, separate_ids: bool
) -> list[str]:
    scanned = cohorts[1].isel(observation=np.isin(cohorts[1]["subject"].values, results[1]["subject"].values))
    network = read_network(results[0], cohorts[0])
    if not refuse_circular(
        network, scanned["subject"].values, True, cohort=scanned, separate_ids=separate_ids
    ):
        return []
    problem = "Both networks were selected on some of the same subjects, whose noise they share"
    if not allow:
        raise InputError(
            f"{problem}, so correlated targets overlap by chance. Select them on different subjects, or set "
            "allow_circular to describe the overlap. If different people have the same IDs, set separate_ids."
        )
    return [f"Circular: {problem.lower()}, so the p-value overstates the overlap."]


def _permute_each(count: int, sides: list[Side], permutations: range) -> engine.Arrays:
    pairs = [sides, sides[::-1]][:count]
    shared = [
        strongest(one.correlations(permutations), one.masks.sum(axis=1)) & other.masks for one, other in pairs
    ]
    return {"count": np.stack([masks.sum(axis=(1, 2)) for masks in shared], axis=1)}


def _permute_both(sides: list[Side], permutations: range) -> engine.Arrays:
    one, other = (side.correlations(permutations) / side.again.critical for side in sides)  # type: ignore[union-attr]
    return {"count": (((one > 1) & (other > 1)) | ((one < -1) & (other < -1))).sum(axis=1, keepdims=True)}


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    sizes = (
        result["source_network"]
        .sum("edge")
        .to_dataset("source")
        .rename(first="first_edges", second="second_edges")
    )
    networks = long_table(
        sizes.assign(shared_edges=result["shared_edges"]), [*map(str, sizes), "shared_edges"]
    )
    total = {"network": "both", **networks.drop(columns="network").sum().to_dict()}
    if result.sizes["permutation"]:
        total |= {
            "expected": float(result["null"].mean("permutation").max()),
            "p_value": float(result["p_value"]),
        }
    edges = long_table(result, ["common_network"])
    return {
        "scores": pd.concat([networks, pd.DataFrame([total])], ignore_index=True),
        "edges": label_edges(result, edges.loc[edges["common_network"], ["network", "edge"]]),
    }


def summary(result: xr.Dataset) -> dict[str, Any]:
    return {
        "target": result.attrs["target"],
        "subjects": len(set(result["subject"].values)),
        "permutations": result.sizes["permutation"],
        "opposite_edges": int(result["opposite_edges"]),
        "scores": records(tables(result)["scores"]),
        "nulls": records(long_table(result, ["p_permuted"])),
    }


ANALYSIS = Analysis(overlap, tables, summary)
