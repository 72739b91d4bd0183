"""What makes a Dataset a cohort, and how to read one that a user may have filtered or edited."""

import hashlib
import re
from collections.abc import Iterator
from itertools import product
from urllib.parse import unquote

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.errors import InputError, suggestion

TILE = 2048
"""Observations, and edges, in one chunk of the store: 16 MiB."""
NODE_PREFIX = "node_"
_RESERVED = {"fc", "subject", "observation", "edge", "node", "planted", "zarr.json"}


def escape(name: str) -> str:
    """Percent-encode what Zarr or a file system would lose from a variable's name."""
    return re.sub(r'[%/\\:*?"<>|\x00-\x1f]|^\.|^_(?=_)|[. ]$', lambda found: f"%{ord(found[0]):02X}", name)


def variable_name(column: str) -> str:
    """The variable that holds a phenotype column."""
    if column in _RESERVED or column.startswith(NODE_PREFIX):
        return f"%{ord(column[0]):02X}{escape(column[1:])}"
    return escape(column)


def check_cohort(cohort: object) -> None:
    advice = "Make one with hpccpm.make_cohort, or open one with hpccpm.open_cohort."
    if not isinstance(cohort, xr.Dataset):
        raise InputError(f"Expected a cohort, but got a {type(cohort).__name__}. {advice}")
    required = {"fc": ("observation", "edge"), "subject": ("observation",), "edge": ("edge",)}
    for name, dimensions in (required | {"node_label": ("node",)}).items():
        if name not in cohort.variables or cohort[name].dims != dimensions:
            raise InputError(f"This is not a cohort: it has no {name}({', '.join(dimensions)}). {advice}")
    if not cohort["fc"].size:
        raise InputError(f"The cohort is empty: its connectivity has shape {cohort['fc'].shape}.")
    _check_nodes(cohort)


def _check_nodes(cohort: xr.Dataset) -> None:
    if "node" in cohort.variables and not np.array_equal(cohort["node"], np.arange(cohort.sizes["node"])):
        raise _nodes_changed()
    if cohort.attrs.get("nodes", cohort.sizes["node"]) != cohort.sizes["node"]:
        raise _nodes_changed()


def _nodes_changed() -> InputError:
    return InputError(
        "Nodes were removed or reordered, so the edges no longer match them. "
        "Keep every node, and select along 'edge' instead."
    )


def _column(variable: xr.Variable) -> pd.Series:
    values = variable.values
    if values.dtype.kind == "b":
        return pd.Series(values.astype(np.int64))
    if values.dtype.kind in "iuf":
        return pd.Series(values)
    column = pd.Series(values.astype(str) if values.dtype.kind in "MS" else values).astype(object)
    return column.where(column.notna() & ~column.isin(["", "NaT"]), np.nan)


def _phenotype_variables(cohort: xr.Dataset) -> dict[str, xr.Variable]:
    """A user's own column called `subject` hides the cohort's."""
    variables = {"subject": cohort.variables["subject"]}
    for name, variable in cohort.variables.items():
        if variable.dims == ("observation",) and name not in ("subject", "observation"):
            variables[unquote(str(name))] = variable
    return variables


def phenotype_table(cohort: xr.Dataset) -> pd.DataFrame:
    """One row per observation, under the user's own column names."""
    return pd.DataFrame({name: _column(variable) for name, variable in _phenotype_variables(cohort).items()})


def phenotype(cohort: xr.Dataset, name: str) -> pd.Series:
    variables = _phenotype_variables(cohort)
    if name not in variables:
        raise InputError(f"The cohort has no phenotype {name!r}. {suggestion(name, variables)}")
    return _column(variables[name]).rename(name)


def site_column(cohort: xr.Dataset) -> str | None:
    return cohort.attrs.get("site_column") or None


def family_column(cohort: xr.Dataset) -> str | None:
    return cohort.attrs.get("family_column") or None


def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.casefold())


def looks_like_site(name: str) -> bool:
    pattern = r"(scan|scanning|study|imaging|mri|acquisition|assessment)?(site|scanner|center|centre)"
    return bool(re.fullmatch(pattern + r"(id|idl|name|code|number|no)?", _letters(name)))


def looks_like_family(name: str) -> bool:
    pattern = r"(rel)?(family|fam|mother|father|twinpair|sibship|household|pedigree)(id|code|number|no)?|fid"
    return bool(re.fullmatch(pattern, _letters(name)))


def looks_like_subject(name: str) -> bool:
    return bool(re.fullmatch(r"(src)?(subject|participant|subj|sub)(id|key)?|eid|id", _letters(name)))


def node_table(cohort: xr.Dataset) -> pd.DataFrame:
    """One row per node. It always has a `label` column."""
    columns = {
        unquote(str(name).removeprefix(NODE_PREFIX)): _column(variable)
        for name, variable in cohort.variables.items()
        if str(name).startswith(NODE_PREFIX) and variable.dims == ("node",)
    }
    return pd.DataFrame({"label": columns.pop("label"), **columns})


def edge_nodes(cohort: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The positions, in the node table, of each edge's two nodes."""
    _check_nodes(cohort)
    first, second = np.triu_indices(cohort.sizes["node"], 1)
    edges = cohort["edge"].values
    return first[edges], second[edges]


def tiles(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """The chunks of an (observation, edge) array, so that one larger than memory can be visited."""
    return product(*([slice(start, start + TILE) for start in range(0, size, TILE)] for size in shape))


def fingerprint(cohort: xr.Dataset) -> str:
    """A digest of the content, the same in memory as in a store."""
    digest = hashlib.sha256(repr((cohort["fc"].shape, site_column(cohort), family_column(cohort))).encode())
    for table in phenotype_table(cohort), node_table(cohort):
        digest.update(table.sort_index(axis=1).to_csv().encode())
    digest.update("\0".join(map(str, cohort["subject"].values)).encode())
    digest.update(cohort["edge"].values.astype(np.int64).tobytes())
    fc = cohort["fc"].variable
    for tile in tiles(fc.shape):
        digest.update(np.ascontiguousarray(fc[tile].values, np.float32).data)
    return digest.hexdigest()[:32]
