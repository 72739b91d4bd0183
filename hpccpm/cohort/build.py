"""Making a cohort from arrays and tables in memory."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from hpccpm.cohort import schema
from hpccpm.cohort.atlases import load_atlas
from hpccpm.cohort.edges import EDGE_ORDER_ADVICE, EdgeOrder, matrix_edges, nodes_for, to_upper_order
from hpccpm.errors import InputError, some, suggestion, warn
from hpccpm.tables import parse_columns


def make_cohort(
    fc: ArrayLike,
    phenotypes: pd.DataFrame,
    id_column: str | None = None,
    family_column: str | None = None,
    site_column: str | None = None,
    atlas: str | Path | pd.DataFrame | None = None,
    edge_order: EdgeOrder | None = None,
) -> xr.Dataset:
    """Join connectivity to phenotypes, row by row.

    Parameters
    ----------
    fc
        (observation, node, node) matrices, or (observation, edge) with `edge_order`. Values stay as given.
    phenotypes
        One row per observation. Blank, `n/a`, -999 and -9999 are missing.
    id_column
        The column that names each observation's subject. By default, one with a name such as `subject` or
        `participant_id`, or else every row is its own subject.
    family_column, site_column
        Declaring these keeps families in one fold, and scores and permutations within sites.
    atlas
        An atlas's name, a label image, or a table with one row per node.
    edge_order
        "upper" for `numpy.triu_indices`; "lower" for nilearn's vectors and MATLAB's `triu` masks.
    """
    if not isinstance(phenotypes, pd.DataFrame):
        raise InputError(f"phenotypes must be a pandas DataFrame, not a {type(phenotypes).__name__}.")
    edges = _edge_array(fc, edge_order)
    if len(phenotypes) != len(edges):
        raise InputError(f"fc has {len(edges)} observations, but phenotypes has {len(phenotypes)} rows.")
    named_index = any(name is not None and name not in phenotypes for name in phenotypes.index.names)
    table = phenotypes.reset_index(drop=not named_index).rename(columns=lambda name: str(name).strip())
    if table.columns.has_duplicates or "" in table:
        raise InputError(f"Each phenotype needs a name of its own, but found: {some(table.columns, 20)}.")
    id_column, family_column, site_column = (
        name and find_column(table, name, "phenotypes") for name in (id_column, family_column, site_column)
    )
    labels = [name for name in table if is_label(name) or name in (id_column, family_column, site_column)]
    text = [name for name in labels if table[name].dtype.kind not in "biuf"]
    table = parse_columns(table, "phenotypes", text)
    subjects = _subjects(table, id_column)
    if "subject" in table and table["subject"].equals(subjects):
        table = table.drop(columns="subject")
    nodes = None if atlas is None else load_atlas(atlas).nodes
    cohort = assemble(edges, subjects, table, nodes, family_column, site_column)
    for message in undeclared_groups(cohort):
        warn(message)
    return cohort


def is_label(column: str) -> bool:
    """Whether a column's values are names, even where they are made of digits."""
    return (
        schema.looks_like_subject(column)
        or schema.looks_like_family(column)
        or schema.looks_like_site(column)
    )


def find_column(table: pd.DataFrame, name: str, source: str) -> str:
    """The column with this name, in whatever letter case."""
    matches = [column for column in table if column.casefold() == name.strip().casefold()]
    if name not in table and len(matches) != 1:
        raise InputError(f"{source} has no column {name!r}. {suggestion(name, table.columns)}")
    return name if name in table else matches[0]


def _subjects(table: pd.DataFrame, id_column: str | None) -> pd.Series:
    if id_column is None:
        candidates = [name for name in table if schema.looks_like_subject(name) and table[name].notna().all()]
        if not candidates:
            return pd.Series(np.arange(len(table)).astype(str), dtype=object)
        # The column with the most repeats keeps the most rows together, so it cannot split a person.
        id_column = min(candidates, key=lambda name: table[name].nunique())
    subjects = parse_columns(table[[id_column]], "phenotypes", [id_column])[id_column]
    if subjects.isna().any():
        raise InputError(f"Column {id_column!r} has no ID in rows {some(np.flatnonzero(subjects.isna()))}.")
    return subjects


def _edge_array(fc: ArrayLike, edge_order: EdgeOrder | None) -> np.ndarray:
    try:
        array = np.ma.filled(fc.astype(np.float32), np.nan) if np.ma.isMA(fc) else np.asarray(fc)
    except ValueError:
        raise InputError("The matrices in fc differ in size.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"fc must hold real numbers, not {array.dtype}.")
    if array.ndim == 3 and array.shape[1] == array.shape[2] > 1:
        nodes = array.shape[1]
        edges = np.empty((len(array), nodes * (nodes - 1) // 2), np.float32)
        for row, matrix in enumerate(array):
            try:
                edges[row] = matrix_edges(matrix)
            except InputError as error:
                raise InputError(f"fc[{row}]: {error}.") from None
    elif array.ndim == 2 and nodes_for(array.shape[1]):
        if edge_order not in ("upper", "lower"):
            raise InputError(f"Tools order edges differently, so give edge_order: {EDGE_ORDER_ADVICE}.")
        edges = np.array(to_upper_order(array, edge_order), np.float32, order="C")
    else:
        raise InputError(
            f"fc has shape {array.shape}. It must be (observation, node, node), or (observation, edge) with "
            "one edge per pair of nodes and no diagonal."
        )
    if infinite := [row for row, values in enumerate(edges) if np.isinf(values).any()]:
        raise InputError(
            f"fc has infinite edges in observations {some(infinite)}. Use NaN for missing edges."
        )
    return edges


def _values(column: pd.Series) -> np.ndarray:
    return column.to_numpy(None if column.dtype.kind in "biuf" else object, copy=True)


def _one_spelling(column: pd.Series) -> pd.Series:
    """A family or site typed in two letter cases is still one."""
    if column.dtype != object:
        return column
    commonest = {str(name).casefold(): name for name in column.value_counts(ascending=True).index}
    return column.map(lambda name: commonest[str(name).casefold()], na_action="ignore").astype(object)


def assemble(
    edges: Any,
    subjects: pd.Series,
    table: pd.DataFrame,
    nodes: pd.DataFrame | None,
    family_column: str | None,
    site_column: str | None,
    positions: np.ndarray | None = None,
) -> xr.Dataset:
    """A cohort from parts that are already clean. `edges` may be lazy, or only those at `positions`."""
    count = len(nodes) if nodes is not None and positions is not None else nodes_for(edges.shape[1]) or 0
    nodes = pd.DataFrame(index=range(count)) if nodes is None else nodes
    if len(nodes) != count:
        raise InputError(f"The atlas has {len(nodes)} nodes, but the connectivity has {count}.")
    if "label" not in nodes:
        nodes = nodes.assign(label=np.arange(1, count + 1).astype(str))
    attributes: dict[str, Any] = {"nodes": count}
    for role, declared in ("family_column", family_column), ("site_column", site_column):
        if declared:
            attributes[role] = declared = find_column(table, declared, "The phenotype table")
            table = table.assign(**{declared: _one_spelling(table[declared])})
    # Coordinates are what `Dataset.where` leaves alone.
    coordinates = {
        "subject": ("observation", subjects.to_numpy(object)),
        "edge": np.arange(edges.shape[1]) if positions is None else positions,
        "node": np.arange(count),
    }
    for name, column in nodes.items():
        coordinates[schema.escape(schema.NODE_PREFIX + name)] = ("node", _values(column))
    variables: dict[str, Any] = {
        "fc": edges if isinstance(edges, xr.Variable) else (("observation", "edge"), edges)
    }
    variables |= {
        schema.variable_name(name): ("observation", _values(column)) for name, column in table.items()
    }
    cohort = xr.Dataset(variables, coordinates, attributes)
    schema.check_cohort(cohort)
    return cohort


def undeclared_groups(cohort: xr.Dataset) -> list[str]:
    """A sentence for a column that looks like a family, and for one like a site, if none is declared."""
    table, subjects, found = schema.phenotype_table(cohort), pd.Series(cohort["subject"].values), []
    for role, looks_like in ("family", schema.looks_like_family), ("site", schema.looks_like_site):
        for name in () if cohort.attrs.get(f"{role}_column") else filter(looks_like, table):
            if 1 < table[name].nunique() < subjects[table[name].notna()].nunique():
                found.append(
                    f"Column {name!r} looks like a {role} but is not declared as one, so analyses will "
                    f"ignore it and may overstate prediction. Give it as {role}_column (--{role}-column)."
                )
                break
    return found
