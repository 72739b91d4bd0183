"""Where in the brain a network lies."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm.analyses import Analysis, options
from hpccpm.analyses.masks import SIGNS, all_edges
from hpccpm.analyses.networks import NetworkSetting, ResultSetting, read_network, read_result
from hpccpm.analyses.results import atlas_coordinates, label_edges, long_table, records, result_attrs, text
from hpccpm.cohort.edges import edge_matrix
from hpccpm.cohort.schema import edge_nodes, node_table
from hpccpm.errors import InputError, suggestion
from hpccpm.settings import validated

USUAL_COLUMNS = ("lobe", "network")
UNLABELLED = "unlabelled"
MAX_GROUPS = 1000


@validated
def anatomy(
    result: ResultSetting,
    *,
    by: Annotated[
        options.Columns, Field(description="Atlas columns that group nodes. By default `lobe` and `network`.")
    ] = (),
    frequency: Annotated[
        options.Share | None,
        Field(description="Take the edges that at least this share of folds selected, not only all folds."),
    ] = None,
    edges: Annotated[
        NetworkSetting | None, Field(description="A mask to describe instead, on the result's atlas.")
    ] = None,
) -> xr.Dataset:
    """Count the edges of a result's network by group of nodes, by pair of groups and by node.

    With `edges`, a cohort serves as well as a result.

    Returns
    -------
    xarray.Dataset
        `pair_edges(network, pair)` and `group_edges(network, group)`, each with a `density` (its share of
        the edges that could be there) and an `enrichment` (that over the whole brain's density), and
        `degree(network, node)`.
    """
    if edges is not None and frequency is not None:
        raise InputError("A mask given as `edges` has no folds. Leave out `frequency` or `edges`.")
    source = result if edges is not None and isinstance(result, xr.Dataset) else read_result(result)
    if "node_label" not in source.variables:
        raise InputError(f"A result of {source.attrs.get('analysis')} has no nodes. Give one of cpm.")
    if frequency is not None:
        if "selection_frequency" not in source:
            raise InputError(f"A result of {source.attrs['analysis']} has no folds. Leave out `frequency`.")
        source = source.assign(common_network=source["selection_frequency"] >= frequency - 1e-6)
    network = read_network(source if edges is None else edges, source)
    masks, nodes = np.stack([network.positive, network.negative]), node_table(source)
    first, second = edge_nodes(source)
    columns = _columns(by, nodes)

    pairs, groups = zip(*(_count(masks, first, second, nodes[name]) for name in columns), strict=True)
    degree = [np.bincount(np.r_[first[mask], second[mask]], minlength=len(nodes)) for mask in masks]
    described = xr.Dataset(
        {"mask": (("network", "edge"), masks), "degree": (("network", "node"), np.stack(degree))},
        {"network": text(SIGNS), **atlas_coordinates(source)},
    )
    for dimension, parts in ("pair", pairs), ("group", groups):
        counted = xr.concat(parts, dimension)
        density = counted["edges"] / counted["possible"]
        whole_brain = xr.DataArray(np.where(masks.any(axis=1), masks.mean(axis=1), np.nan), dims="network")
        counted = counted.assign(density=density, enrichment=density / whole_brain)
        described = described.merge(
            counted.rename({name: f"{dimension}_{name}" for name in counted.variables})
        )

    notes = ["Counts are descriptive. `lesion` tests whether a region matters."]
    if not masks.any():
        notes.append("The network has no edges.")
    if network.absent:
        notes.append(f"{network.absent:,} of the network's edges are not in the cohort, and are not counted.")
    title = f"Anatomy of {masks[0].sum():,} positive and {masks[1].sum():,} negative edges"
    title += f" for {network.target}" if network.target else ""
    settings = {"by": columns, "frequency": frequency, "edges": edges}
    return described.assign_attrs(result_attrs("anatomy", title, notes, settings))


def _columns(by: Sequence[str], nodes: pd.DataFrame) -> list[str]:
    columns = list(by)
    for name in columns:
        if name not in nodes:
            raise InputError(f"The atlas has no column {name!r}. {suggestion(name, nodes.columns)}")
        if nodes[name].nunique() > MAX_GROUPS:
            raise InputError(f"Column {name!r} makes {nodes[name].nunique():,} groups; the limit is 1,000.")
    if columns := columns or [name for name in nodes if name.casefold() in USUAL_COLUMNS]:
        return columns
    nodes["atlas"] = "whole brain"
    return ["atlas"]


def _count(
    masks: np.ndarray, first: np.ndarray, second: np.ndarray, column: pd.Series
) -> tuple[xr.Dataset, xr.Dataset]:
    """Edges between each pair of groups, and edges that touch each group. One within a group counts once."""
    group, values = pd.factorize(column, use_na_sentinel=False)
    names = np.array([UNLABELLED if pd.isna(value) else _name(value) for value in values], object)
    size = len(names)
    cell = np.minimum(group[first], group[second]) * size + np.maximum(group[first], group[second])
    counts = np.stack([np.bincount(cell[mask], minlength=size**2) for mask in (*masks, slice(None))])
    counts = counts.reshape(3, size, size)
    touching = counts.sum(axis=1) + counts.sum(axis=2) - counts.diagonal(axis1=1, axis2=2)
    rows, columns = np.nonzero(counts[2])
    held = np.flatnonzero(touching[2])

    def dataset(dimension: str, edges: np.ndarray, **labels: np.ndarray) -> xr.Dataset:
        labels = {"by": np.full(edges.shape[1], column.name, object), **labels}
        return xr.Dataset(
            {"edges": (("network", dimension), edges[:2]), "possible": (dimension, edges[2])},
            {name: (dimension, each) for name, each in labels.items()},
        )

    return (
        dataset("pair", counts[:, rows, columns], first=names[rows], second=names[columns]),
        dataset("group", touching[:, held], name=names[held]),
    )


def _name(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _counts_table(result: xr.Dataset, dimension: str, labels: list[str]) -> pd.DataFrame:
    names = [f"{dimension}_{name}" for name in ("by", *labels, "edges", "possible", "density", "enrichment")]
    table = result[names].reset_coords().to_dataframe(["network", dimension]).reset_index()
    return table[["network", *names]].rename(columns=lambda name: name.removeprefix(f"{dimension}_"))


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    positive, negative = result["degree"].values
    nodes = node_table(result).drop(columns="node", errors="ignore")
    nodes.insert(0, "node", np.arange(len(nodes)) + 1)
    nodes = nodes.assign(positive_degree=positive, negative_degree=negative, degree=positive + negative)
    return {
        "scores": _counts_table(result, "group", ["name"]),
        "pairs": _counts_table(result, "pair", ["first", "second"]),
        "nodes": nodes.sort_values("degree", ascending=False, kind="stable"),
        "edges": label_edges(result, long_table(result, ["mask"]).query("mask").drop(columns="mask")),
    }


def files(result: xr.Dataset) -> dict[str, str]:
    """Each sign's mask as the BioImage Suite viewer reads it: a square of 0 and 1, with no header."""
    texts = {}
    for sign in SIGNS:
        edges = np.zeros(all_edges(result), np.uint8)
        edges[result["edge"].values] = result["mask"].sel(network=sign).values
        rows = np.array(["0", "1"])[edge_matrix(edges, diagonal=0)].tolist()
        texts[f"{sign}_mask.txt"] = "".join(" ".join(row) + "\n" for row in rows)
    return texts


def summary(result: xr.Dataset) -> dict[str, Any]:
    hubs = tables(result)["nodes"].query("degree > 0").head(10)
    return {
        "edges": dict(zip(SIGNS, result["mask"].sum("edge").values.tolist(), strict=True)),
        "highest_degree": records(hubs[["node", "label", "degree"]]),
    }


ANALYSIS = Analysis(anatomy, tables, summary, files)
