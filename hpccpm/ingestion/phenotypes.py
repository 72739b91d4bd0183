"""Joining phenotype tables to observations, by ID and never by position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.cohort import schema
from hpccpm.cohort.build import assemble, find_column, is_label, undeclared_groups
from hpccpm.cohort.summary import counted
from hpccpm.errors import InputError, some, warn
from hpccpm.ingestion.ids import id_key, match_ids
from hpccpm.ingestion.options import several
from hpccpm.tables import parse_columns, read_cells

Note = Callable[[str], None]
_REPEAT_COLUMNS = {
    "session": ("session", "session_id", "ses"),
    "task": ("task",),
    "run": ("run", "run_id"),
    "trial": ("trial",),
}


@dataclass(frozen=True)
class Table:
    path: Path
    values: pd.DataFrame
    """Indexed by line number."""
    blank: pd.DataFrame
    id_column: str

    @property
    def ids(self) -> pd.Series:
        return self.values[self.id_column]


def read_tables(
    paths: Sequence[Path], id_columns: Sequence[str], declared: Sequence[str | None], note: Note
) -> list[Table]:
    """`declared` names the family and site columns, which stay text."""
    if len(id_columns) not in (0, 1, len(paths)):
        raise InputError(
            f"Got {len(id_columns)} ID columns for {len(paths)} tables. Give one, or one for each."
        )
    tables = []
    for number, path in enumerate(paths):
        cells = read_cells(path)
        if id_columns:
            id_column = find_column(cells, id_columns[number % len(id_columns)], str(path))
        else:
            candidates = list(filter(schema.looks_like_subject, cells))
            if len(candidates) != 1:
                raise InputError(
                    f"Say which column of {path} has the IDs with --id-column: {some(cells, 12)}."
                )
            id_column = candidates[0]
        labels = {name.casefold() for name in (id_column, *declared) if name}
        text = [
            name
            for name in cells
            if name.casefold() in labels or (is_label(name) and _needs_text(cells[name]))
        ]
        tables.append(
            Table(Path(path), parse_columns(cells, Path(path).name, text, note), cells == "", id_column)
        )
    return tables


def _needs_text(cells: pd.Series) -> bool:
    """Whether labels would lose something as numbers."""
    return not cells.str.fullmatch(r"[1-9]\d{0,14}|0|").all()


def _repeat_key(label: object) -> str:
    text = str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)
    return id_key(text.casefold().removeprefix("ses-").removeprefix("task-").removeprefix("run-"))


def find_lines(table: Table, subjects: pd.Series, repeats: pd.DataFrame) -> pd.Series:
    """The table's line for each observation, or NaN. `repeats` has their sessions, tasks and runs."""
    pairs = match_ids(subjects.unique(), table.ids.dropna().unique(), str(table.path))
    if not pairs:
        raise InputError(
            f"No ID in column {table.id_column!r} of {table.path} "
            f"({some(table.ids.dropna().unique(), 3)}) matches "
            f"a subject ({some(subjects.unique(), 3)}). Check --id-column, or point to the ID in file names "
            "with --id-pattern."
        )
    rows = table.values[table.ids.isin(pairs.values())].drop_duplicates()
    theirs, ours = [rows[table.id_column]], [subjects.map(pairs)]
    for name, spellings in _REPEAT_COLUMNS.items():
        columns = [column for column in rows if column.casefold() in spellings]
        if (
            columns
            and name in repeats
            and (table.ids[rows.index].duplicated().any() or repeats[name].nunique() > 1)
        ):
            theirs.append(rows[columns[0]].map(_repeat_key))
            ours.append(repeats[name].map(_repeat_key))
    lines: dict[tuple[object, ...], int] = {}
    for line, key in zip(rows.index, zip(*theirs, strict=True), strict=True):
        if lines.setdefault(key, line) != line:
            raise InputError(
                f"{table.path} has duplicate rows for ID {key[0]!r}, on lines {lines[key]} and {line}, "
                "and they differ. "
                "Keep one, or add a session, task or run column that matches the file names."
            )
    found = pd.Series([lines.get(key, np.nan) for key in zip(*ours, strict=True)], dtype=float)
    if found.isna().all():
        raise InputError(f"{table.path} has the subjects' IDs, but none of their sessions, tasks or runs.")
    return found


def join(
    tables: Sequence[Table], subjects: pd.Series, repeats: pd.DataFrame, note: Note
) -> tuple[pd.DataFrame, list[str]]:
    """One row per observation, and how many each table matched. Those that a table lacks stay."""
    joined, tallies = pd.DataFrame(index=subjects.index), []
    for table in tables:
        lines = find_lines(table, subjects, repeats)
        rows = table.values.reindex(lines).reset_index(drop=True)
        unused = table.ids[~table.ids.isin(rows[table.id_column].dropna())].fillna("(no ID)")
        name, matched = table.path.name, subjects[lines.notna()].nunique()
        tallies.append(f"{matched} of {subjects.nunique()} subjects in {name}")
        if len(unmatched := subjects[lines.isna()].unique()):
            note(f"Unmatched in {name}, and kept without its phenotypes: {some(unmatched, 10)}.")
        if len(unused):
            note(f"In {name}, {counted(len(unused), 'row')} matched no file: {some(unused.unique(), 10)}.")
        if table.id_column in joined:
            rows[table.id_column] = joined[table.id_column].fillna(rows[table.id_column])
        for name in rows.columns.intersection(joined.columns):
            differs = rows[name].notna() & joined[name].notna() & (rows[name] != joined[name])
            if differs.any():
                at = differs.idxmax()
                raise InputError(
                    f"{table.path} gives {subjects[at]} a {name!r} of {rows[name][at]}, "
                    "but an earlier table gives "
                    f"{joined[name][at]}. Rename or remove one of the columns."
                )
            rows[name] = rows[name].fillna(joined[name])
        joined = pd.concat([joined.drop(columns=rows.columns, errors="ignore"), rows], axis=1)
    return joined, tallies


def set_phenotypes(
    cohort: xr.Dataset,
    tables: Sequence[Path | str] | Path | str = (),
    id_column: Sequence[str] | str = (),
    family_column: str | None = None,
    site_column: str | None = None,
    note: Note = warn,
) -> xr.Dataset:
    """A cohort with phenotypes added or corrected from tables, and its connectivity untouched.

    A blank cell leaves the old value, and `n/a` removes it. Every replaced value is reported.
    """
    schema.check_cohort(cohort)
    family_column, site_column = (
        family_column or schema.family_column(cohort),
        site_column or schema.site_column(cohort),
    )
    current = own_phenotypes(cohort)
    subjects = pd.Series(cohort["subject"].values, dtype=object).map(str)
    for table in read_tables(
        list(map(Path, several(tables))), several(id_column), (family_column, site_column), note
    ):
        own = parse_columns(current.filter([table.id_column]), "", [table.id_column])
        ids = own[table.id_column].fillna(subjects) if table.id_column in own else subjects
        lines = find_lines(table, ids, current)
        if lines.isna().any():
            note(f"{table.path.name} has no row for {some(subjects[lines.isna()].unique())}.")
        if unused := sorted(set(table.ids.dropna()) - set(table.ids[lines.dropna()])):
            note(
                f"{table.path.name} has rows for {len(unused)} IDs that are not in the cohort: "
                f"{some(unused)}."
            )
        rows = table.values.reindex(lines).reset_index(drop=True)
        given = ~table.blank.reindex(lines, fill_value=True).reset_index(drop=True)
        keys = {table.id_column.casefold(), *(name for names in _REPEAT_COLUMNS.values() for name in names)}
        for name, column in rows.items():
            if name not in current:
                current = pd.concat([current, column], axis=1)
            elif name.casefold() not in keys:
                old, new = current[name], same_type(column, current[name], table.path.name)
                changed = given[name] & old.notna() & (old != new)
                if changed.any():
                    note(
                        f"Replaced {changed.sum()} values of {name!r}, "
                        f"for {some(subjects[changed].unique())}."
                    )
                current[name] = new.where(given[name], old) if old.notna().any() else new
    edited = assemble(
        cohort["fc"].variable,
        subjects,
        current,
        schema.node_table(cohort),
        family_column,
        site_column,
        cohort["edge"].values,
    )
    for message in undeclared_groups(edited):
        note(message)
    extras = {
        name: variable
        for name, variable in cohort.variables.items()
        if name not in edited.variables and "observation" not in variable.dims
    }
    return edited.assign_coords(extras).assign_attrs(cohort.attrs | edited.attrs)


def own_phenotypes(cohort: xr.Dataset) -> pd.DataFrame:
    """The phenotypes, without the cohort's own `subject`."""
    table = schema.phenotype_table(cohort)
    return table if schema.variable_name("subject") in cohort.variables else table.drop(columns="subject")


def same_type(new: pd.Series, old: pd.Series, source: str) -> pd.Series:
    """New values of a phenotype, as text if the old ones are text and as numbers if they are numbers."""
    name = new.name
    if old.isna().all() or new.isna().all() or (old.dtype == object) == (new.dtype == object):
        return new
    if old.dtype == object:
        return parse_columns(new.to_frame(), "", [name])[name]
    new = parse_columns(new.to_frame(), source)[name]
    if new.dtype == object:
        raise InputError(
            f"In {source}, column {name!r} holds words ({some(new.dropna().unique(), 3)}), but was numbers."
        )
    return new
