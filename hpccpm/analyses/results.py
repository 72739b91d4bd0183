"""What every result carries, and how its arrays become tables."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import hpccpm
from hpccpm.cohort.schema import NODE_PREFIX, edge_nodes, node_table
from hpccpm.sampling.permutations import Exchangeability
from hpccpm.sampling.sample import Sample

FORMAT_VERSION = 1


def result_attrs(
    analysis: str, title: str, notes: Sequence[str], settings: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        "analysis": analysis,
        "title": title,
        "notes": list(dict.fromkeys(notes)),
        "settings": json.dumps(settings, default=_describe),
        "result_format": FORMAT_VERSION,
        "hpccpm_version": hpccpm.__version__,
    }


def _describe(value: object) -> str:
    return (
        f"<{type(value).__name__}>"
        if isinstance(value, xr.Dataset | xr.DataArray | np.ndarray)
        else str(value)
    )


def text(values: Any) -> np.ndarray:
    """Zarr has a stable format for variable-length text only."""
    return np.array(list(map(str, values)), object)


def atlas_coordinates(cohort: xr.Dataset) -> dict[str, xr.Variable]:
    """The variables from which a result's edges can be named."""
    names = [
        str(name)
        for name in cohort.variables
        if name in ("edge", "node") or str(name).startswith(NODE_PREFIX)
    ]
    return {name: xr.Variable(cohort[name].dims, cohort[name].values) for name in names}


def exclusion_variables(samples: Sequence[Sample]) -> dict[str, Any]:
    table = pd.concat([sample.excluded.assign(target=sample.name) for sample in samples])
    return {
        f"excluded_{name}": ("excluded", column.to_numpy(np.int64) if name == "row" else text(column))
        for name, column in table.items()
    }


def permutation_notes(name: str, scheme: Exchangeability, permutations: int) -> list[str]:
    return [
        f"{name} was permuted {scheme.description}: {scheme.movable_share:.0%} of subjects can move, "
        f"and the smallest attainable p is {scheme.smallest_p(permutations):.2g}."
    ]


def long_table(result: xr.Dataset, names: Sequence[str]) -> pd.DataFrame:
    """A row for each combination of the first variable's labels, and a column for each variable present."""
    names = [name for name in names if name in result]
    dims = result[names[0]].dims
    return result[names].reset_coords(drop=True).to_dataframe(dim_order=dims).reset_index()


def exclusion_table(result: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame(
        {name: result[f"excluded_{name}"].values for name in ("target", "row", "subject", "reason")}
    )


def label_edges(result: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """Add the atlas's columns for both ends of each row's `edge`. Nodes are numbered from 1."""
    nodes = node_table(result)
    position = result.indexes["edge"].get_indexer(table["edge"])
    ends = [
        pd.concat(
            [pd.Series(end[position] + 1, name="number"), nodes.iloc[end[position]].reset_index(drop=True)],
            axis=1,
        ).add_prefix(f"{which}_node_")
        for which, end in zip(("first", "second"), edge_nodes(result), strict=True)
    ]
    return pd.concat([table.reset_index(drop=True), *ends], axis=1)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows for JSON, which has no NaN."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
