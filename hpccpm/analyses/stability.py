"""Whether folds agree on their edges more than they do for a permuted target."""

from math import ceil
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field
from scipy import sparse

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.cpm import cpm
from hpccpm.analyses.cpm_plan import plan_cpm
from hpccpm.analyses.cpm_study import SMALLEST_BLOCK, Study, fit_piece, observe
from hpccpm.analyses.frozen import sample_summary
from hpccpm.analyses.identity import identifiers
from hpccpm.analyses.masks import SIGNS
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
from hpccpm.cohort.schema import edge_nodes
from hpccpm.engine.pvalues import p_value
from hpccpm.kernels.components import Graph, Tally, largest, measure_components
from hpccpm.settings import inherits, validated

ALPHA = 0.05
SHOWN_COMPONENTS = 10


class Stability(NamedTuple):
    study: Study
    graph: Graph
    votes: np.ndarray
    """(sign, edge) the folds that select each edge for the real target"""
    folds: int
    least: int
    """The votes that put an edge in a component."""


@validated
@inherits(cpm, without=["bootstraps", "connectomes"])
def stability(
    cohort: xr.Dataset,
    target: options.Target,
    *,
    frequency: Annotated[
        options.Share,
        Field(description="Components join the edges that at least this share of folds select."),
    ] = 0.5,
    **keywords: Any,
) -> xr.Dataset:
    """Test how often folds select each edge, and the size of the components that stable edges form.

    Training folds overlap, so they agree on edges of pure noise too: only permutation shows what is
    more than chance. `p_component` is the network-based statistic, and `p_tfce`
    its threshold-free form. Both are corrected over all edges of both signs.
    `p_value` is each edge's own and is uncorrected, and `q_value` is its false discovery rate.
    """
    settings = {"target": target, "frequency": frequency, **keywords}
    plan = plan_cpm(cohort, settings | {"connectomes": None})
    study, usable, count = plan.study, plan.usable[0], settings["permutations"]
    folds = int((study.outcomes[0].folds.fold.max(axis=1) + 1).sum())
    first, second = edge_nodes(cohort)
    graph = Graph(first[usable], second[usable], cohort.sizes["node"])
    with engine.share(study) as shared:
        votes = observe(shared)[0]["votes"]
    data = Stability(study, graph, votes, folds, ceil(frequency * folds - 1e-9))
    null = _null(data, count)

    tally = _tally(sparse.csr_array(votes))
    root, extent, enhanced = measure_components(graph, tally, folds, data.least)
    sign = np.repeat([0, 1], np.diff(tally.starts))
    components, component = _components(graph, tally, sign, root, extent)
    components["p_value"] = _against_largest(components["edges"].to_numpy(), null["extent"])

    def over_edges(values: np.ndarray, fill: float) -> tuple[tuple[str, str], np.ndarray]:
        whole = np.full((2, len(usable)), fill, values.dtype)
        whole[sign, np.flatnonzero(usable)[tally.edge]] = values
        return ("network", "edge"), whole

    untested, sample = 1.0 if count else np.nan, plan.samples[0]
    as_stable = null["total_as_stable"][sign, tally.edge]
    result = xr.Dataset(
        {
            "selection_frequency": over_edges(tally.votes / folds, 0),
            "common_network": over_edges(tally.votes == folds, False),
            "p_value": over_edges(untested * (1 + as_stable) / (1 + count), untested),
            "q_value": over_edges(
                untested * _false_discovery_rate(tally.votes, null["total_votes"], count), untested
            ),
            "tfce": over_edges(enhanced, 0),
            "p_tfce": over_edges(_against_largest(enhanced, null["tfce"]), untested),
            "component_number": over_edges(component, 0),
            "p_component": over_edges(np.append(untested, components["p_value"])[component], untested),
            "null_extent": (("permutation", "network"), null["extent"]),
            "null_tfce": (("permutation", "network"), null["tfce"]),
            "component_network": ("component", text(np.array(SIGNS)[components["sign"]])),
            **{
                f"component_{name}": ("component", components[name].to_numpy())
                for name in ("edges", "nodes", "p_value")
            },
            **exclusion_variables([sample]),
            **identifiers(cohort, sample.rows),
        },
        {
            "network": text(SIGNS),
            "component": np.arange(len(components)) + 1,
            "subject": ("observation", text(sample.subject_ids)),
            **atlas_coordinates(cohort),
        },
    )
    title = f"Edge stability for {target} in {sample.subject.max() + 1:,} subjects: "
    title += f"{study.outcomes[0].folds.description}, {count:,} permutations"
    notes = [*plan.notes, "p_component and p_tfce speak of a component, and not of any one edge in it."]
    return result.assign_attrs(result_attrs("stability", title, notes, settings), target=target)


def _tally(votes: sparse.csr_array) -> Tally:
    return Tally(*(array.astype(np.int64) for array in (votes.indptr, votes.indices, votes.data)))


def _count_votes(data: Stability, permutations: range, part: int) -> sparse.csr_array:
    """(permutation x sign, edge)"""
    return sum(
        fit_piece(data.study, piece, permutations, count_votes=True).votes for piece in data.study.parts[part]
    )


def _measure(data: Stability, permutations: range, parts: list[sparse.csr_array]) -> engine.Arrays:
    tally = _tally(sparse.csr_array(sum(parts)))
    _, extent, enhanced = measure_components(data.graph, tally, data.folds, data.least)
    sign = np.repeat(np.arange(2 * len(permutations)) % 2, np.diff(tally.starts))
    place = sign * data.votes.shape[1] + tally.edge
    as_stable = np.bincount(place[tally.votes >= data.votes.ravel()[place]], minlength=data.votes.size)
    return {
        "extent": largest(tally, extent).reshape(-1, 2),
        "tfce": largest(tally, enhanced).reshape(-1, 2),
        "total_as_stable": as_stable.reshape(data.votes.shape),
        "total_votes": np.bincount(np.minimum(tally.votes, data.folds), minlength=data.folds + 1),
    }


def _null(data: Stability, count: int) -> engine.Arrays:
    if not count:
        return _measure(data, range(0), [sparse.csr_array((0, data.votes.shape[1]), dtype=int)])
    work = engine.Work(
        "permutations",
        count,
        _count_votes,
        block_size=data.study.block_size,
        smallest_block=SMALLEST_BLOCK,
        parts=len(data.study.parts),
        merge=_measure,
    )
    return engine.run(work, data)


def _against_largest(values: np.ndarray, null: np.ndarray) -> np.ndarray:
    """p-values against each permutation's greatest value, of either sign."""
    distinct, position = np.unique(values, return_inverse=True)
    greatest = null.max(axis=1)
    return np.array([p_value(np.asarray(value), greatest) for value in distinct], float)[position]


def _false_discovery_rate(votes: np.ndarray, null_histogram: np.ndarray, permutations: int) -> np.ndarray:
    """The edges that are as stable in an average permutation, over those that really are.

    The real target counts as one more permutation. An edge takes the best rate of any cut that keeps it.
    """
    real, null = (
        histogram[::-1].cumsum()[::-1]
        for histogram in (np.bincount(votes, minlength=len(null_histogram)), null_histogram)
    )
    rate = (real + null) / (1 + permutations) / np.maximum(real, 1)
    return np.minimum.accumulate(np.append(1.0, rate[1:]))[votes]


def _components(
    graph: Graph, tally: Tally, sign: np.ndarray, root: np.ndarray, extent: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each component, largest first, and each entry's component, numbered from 1 or else 0."""
    entries = pd.DataFrame({"size": -extent, "sign": sign, "root": root})[root >= 0]
    number = np.zeros(len(root), np.int64)
    number[entries.index] = entries.groupby(["size", "sign", "root"]).ngroup() + 1
    first = np.unique(number, return_index=True)[1][int((number == 0).any()) :]
    nodes = np.unique([number * graph.nodes + end[tally.edge] for end in (graph.first, graph.second)])
    counts = np.bincount(nodes // graph.nodes)[1:]
    return pd.DataFrame({"sign": sign[first], "edges": extent[first], "nodes": counts}), number


def _component_table(result: xr.Dataset) -> pd.DataFrame:
    table = long_table(result, [f"component_{name}" for name in ("network", "edges", "nodes", "p_value")])
    return table.rename(columns=lambda name: name.removeprefix("component_"))


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    names = ["selection_frequency", "p_value", "q_value", "tfce", "p_tfce", "component_number", "p_component"]
    edges = long_table(result, names).query("selection_frequency > 0")
    components = _component_table(result)
    return {
        "scores": components.head(SHOWN_COMPONENTS),
        "components": components,
        "edges": label_edges(result, edges.sort_values("tfce", ascending=False, kind="stable")),
        "excluded": exclusion_table(result),
    }


def summary(result: xr.Dataset) -> dict[str, Any]:
    significant = (result[["q_value", "p_tfce", "p_component"]] <= ALPHA).sum("edge")
    return {
        **sample_summary(result),
        "largest_components": records(_component_table(result).head(SHOWN_COMPONENTS)),
        f"edges_at_or_below_{ALPHA}": records(long_table(significant, list(map(str, significant)))),
    }


ANALYSIS = Analysis(stability, tables, summary)
