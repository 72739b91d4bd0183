"""`hpccpm.ingest`: find the files, read them on Dask, join the phenotypes, and write the store."""

import inspect
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import hpccpm
from hpccpm.cohort import schema
from hpccpm.cohort.atlases import Atlas, load_atlas
from hpccpm.cohort.build import assemble, find_column
from hpccpm.cohort.store import check_destination, open_cohort, save_cohort
from hpccpm.cohort.summary import counted, doubts
from hpccpm.errors import InputError, some, warn
from hpccpm.ingestion import observations, phenotypes
from hpccpm.ingestion.appending import after_stored, check_same_processing, without_stored
from hpccpm.ingestion.arrays import Unsettled, open_array
from hpccpm.ingestion.discovery import find_files, is_image
from hpccpm.ingestion.ids import id_key, match_ids
from hpccpm.ingestion.layout import (
    UnsettledOrientation,
    check_single,
    interpret,
    orientation_from_lengths,
    stack_parts,
)
from hpccpm.ingestion.nodes import line_up
from hpccpm.ingestion.observations import TRANSFORMS
from hpccpm.ingestion.options import Options, several, words
from hpccpm.ingestion.scans import Scan, attach_sidecars, identify
from hpccpm.ingestion.workspace import RowFile, Workspace
from hpccpm.settings import validated

Note = Callable[[str], None]
_PROBED_FILES = 64


def _takes_options(function: Callable[..., xr.Dataset]) -> Callable[..., xr.Dataset]:
    """Give the function a keyword, and a line of documentation, for each of `Options`' fields."""
    Parameter = inspect.Parameter
    keywords = [
        Parameter(
            each.name,
            Parameter.KEYWORD_ONLY,
            annotation=each.type,
            default=Parameter.empty if each.default is MISSING else each.default,
        )
        for each in fields(Options)
    ]
    signature = inspect.signature(function)
    function.__signature__ = signature.replace(parameters=[signature.parameters["paths"], *keywords])  # type: ignore[attr-defined]
    function.__doc__ = inspect.cleandoc(function.__doc__ or "") + "".join(
        f"\n{each.name}\n    {each.metadata['help']}" for each in fields(Options)
    )
    return validated(function)


@_takes_options
def ingest(paths: Sequence[Path | str] | Path | str, **settings: Any) -> xr.Dataset:
    """Turn matrices, time series or preprocessed images into a cohort store, and return it opened.

    Parameters
    ----------
    paths
        Files, folders or glob patterns.
    """
    options = Options(**settings).resolved()
    notes: list[str] = []
    note = notes.append
    store = Path(os.path.abspath(options.output.expanduser()))
    existing = open_cohort(store) if options.append else None
    check_destination(store, options.overwrite or options.append)
    family, site = options.family_column, options.site_column
    if existing is not None:
        check_same_processing(existing, options)
        family, site = family or schema.family_column(existing), site or schema.site_column(existing)
    tables = phenotypes.read_tables(
        several(options.phenotypes), words(options.id_column), (family, site), note
    )
    columns = pd.DataFrame(columns=list(dict.fromkeys(name for table in tables for name in table.values)))
    family, site = (name and find_column(columns, name, "The phenotype table") for name in (family, site))
    atlas = load_atlas(options.atlas, options.nodes) if options.atlas or options.nodes else None

    files, depth, kind = find_files(several(paths), options, atlas.space if atlas else None, note)
    known = [name for table in tables for name in table.ids.dropna()]
    scans = attach_sidecars(identify(files, depth, known, options), options)
    options = _settle_layout(scans, options, atlas, note)
    names = _subject_names(scans, tables, options, note)
    if existing is not None:
        names = without_stored(names, scans, existing, options, note)
    scans = _check_before_reading(scans, names, tables, options)
    if not scans:
        warn(f"{notes[-1]} Nothing was added.")
        return open_cohort(store)

    workspace = Workspace(store)
    rows, resumed = workspace.read(scans, options, atlas)
    found = observations.make_entries(scans, rows, names)
    reference = schema.node_table(existing) if existing is not None else atlas.nodes if atlas else None
    entries = observations.usable(found, options, None if reference is None else len(reference), note)
    observations.check_repeats(
        [entry.subject for entry in entries], [entry.scan for entry in entries], options
    )
    values = observations.decide_values(entries, options.values)
    nodes, positions = line_up(observations.count_node_sets(entries), reference, note, existing is not None)
    groups = observations.group(entries, options.repeats)
    subjects = pd.Series([group[0].subject for group in groups], dtype=object)
    measured = observations.observation_table(groups, options, note)
    table, matched = phenotypes.join(tables, subjects, measured, note)
    table = _with_measured(table, measured, tables, note)

    read = counted(len({entry.scan.path for entry in entries}), "file") + f" ({kind})" * bool(kind)
    record = {
        "version": hpccpm.__version__,
        "paths": [os.path.abspath(path) for path in several(paths)],
        "read": read + f", {resumed} of them in an earlier run" * bool(resumed),
        "matched": matched,
        "values": TRANSFORMS[values],
        "atlas": atlas and atlas.name,
        "atlas_digest": atlas and atlas.digest,
        "processing": options.processing,
        "settings": options.changed(
            "cohort", "choosing files", "file layout", "files beside a run", "leaving out"
        ),
        "left_out": sorted({entry.place for entry in found} - {entry.place for entry in entries}),
        "notes": notes,
    }
    history = [*json.loads(existing.attrs.get("ingests", "[]") if existing is not None else "[]"), record]
    if existing is not None:
        subjects, table = after_stored(existing, history, subjects, table)
    with tempfile.TemporaryFile(dir=workspace.folder) as file:
        fc = RowFile(file, len(nodes) * (len(nodes) - 1) // 2)
        if existing is not None:
            fc.start_with(existing["fc"].variable)
        for group in groups:
            fc.append(observations.observation_edges(group, positions, values))
        cohort = assemble(fc.variable(), subjects, table, nodes, family, site)
        cohort.attrs["ingests"] = json.dumps(history, default=str)
        save_cohort(cohort, store, overwrite=options.overwrite or options.append)
    workspace.remove()
    cohort = open_cohort(store)
    for message in notes + doubts(cohort):
        warn(message)
    return cohort


def _settle_layout(scans: Sequence[Scan], options: Options, atlas: Atlas | None, note: Note) -> Options:
    """Ask now for whatever only the user can say about the files, unless their lengths settle it."""
    if any(is_image(scan.path) for scan in scans):
        if atlas is None or atlas.space is None:
            raise InputError("Images need an --atlas that is a name, such as shen268, or a label image.")
        if options.denoise is None and not options.needs_series:
            note("The images were not denoised. Unless that was done already, choose a --denoise preset.")
        return options
    shapes = []
    for scan in scans[:: -(-len(scans) // _PROBED_FILES)]:
        try:
            with open_array(scan.path, options.variable) as stored:
                if not scan.is_stack:
                    check_single(stored, options)
                part = stack_parts(stored, len(scan.subjects), options)[0] if scan.is_stack else None
                interpret(stored.take(part), stored, options, len(atlas.nodes) if atlas else None)
            return options
        except UnsettledOrientation as error:
            shapes.append(error.shape)
            question = f"{scan.path}: {error}."
        except Unsettled as error:
            raise InputError(f"{scan.path}: {error}.") from None
        except Exception:  # It will be listed with the other unreadable files.
            continue
    if not shapes:
        return options
    orientation: Any = orientation_from_lengths(shapes)
    if orientation is None:
        raise InputError(question)
    note(f"The series were read as {orientation}, because their lengths vary along that axis.")
    return replace(options, orientation=orientation)


def _subject_names(
    scans: Sequence[Scan], tables: Sequence[phenotypes.Table], options: Options, note: Note
) -> dict[tuple[Path, str], str]:
    """The cohort's name for each ID in each file: the first table's spelling. Excluded subjects have none."""
    found = list(dict.fromkeys(name for scan in scans for name in scan.subjects))
    spelling = match_ids(found, tables[0].ids.dropna(), str(tables[0].path)) if tables else {}
    if not tables and not scans[0].is_stack:
        note(f"With no phenotype table to go by, the subjects were taken to be {some(found)}.")
    first_spelled: dict[str, str] = {}
    for name in found:
        # sub-01 and sub-1 may be two people only if the table has both.
        twin = first_spelled.setdefault(id_key(name), name)
        if twin != name and not (name in spelling and twin in spelling):
            raise InputError(
                f"It is ambiguous whether {name!r} and {twin!r} are one subject. Spell each ID one way."
            )
    excluded = match_ids(words(options.exclude), found, "--exclude")
    if unknown := [name for name in words(options.exclude) if name not in excluded]:
        raise InputError(f"--exclude names {some(unknown)}, but the files' IDs are {some(found)}.")
    if excluded:
        note(f"Left out {len(excluded)} by --exclude: {some(excluded.values(), 20)}.")
    gone = set(excluded.values())
    if len(gone) == len(found):
        raise InputError("--exclude leaves no subject.")
    return {
        (scan.path, name): spelling.get(name, name)
        for scan in scans
        for name in scan.subjects
        if name not in gone
    }


def _check_before_reading(
    scans: Sequence[Scan],
    names: dict[tuple[Path, str], str],
    tables: Sequence[phenotypes.Table],
    options: Options,
) -> list[Scan]:
    """The scans still wanted, once their IDs are known to join the tables."""
    pairs = [
        (names[scan.path, name], scan)
        for scan in scans
        for name in scan.subjects
        if (scan.path, name) in names
    ]
    if pairs:
        subjects, owners = zip(*pairs, strict=True)
        labels = pd.DataFrame([scan.labels for scan in owners])
        if not options.trials and not (options.repeats and owners[0].is_stack):
            phenotypes.join(tables, pd.Series(subjects, dtype=object), labels, lambda _: None)
        observations.check_repeats(subjects, owners, options)
    return list({scan.path: scan for _, scan in pairs}.values())


def _with_measured(
    table: pd.DataFrame, measured: pd.DataFrame, tables: Sequence[phenotypes.Table], note: Note
) -> pd.DataFrame:
    if tables and tables[0].id_column == "subject":
        table = table.drop(columns="subject")
    for name in measured.columns.intersection(table.columns):
        if name in (*observations.REPEATS, "trial"):
            table = table.drop(columns=name)
        else:
            measured = measured.rename(columns={name: f"{name}_ingest"})
            note(f"The table has its own {name!r}, so the one from the files is called '{name}_ingest'.")
    return pd.concat([table, measured], axis=1)
