"""Adding subjects to a store."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from hpccpm.cohort import schema
from hpccpm.errors import InputError, some
from hpccpm.ingestion.ids import match_ids
from hpccpm.ingestion.observations import source_name
from hpccpm.ingestion.options import Options, flag
from hpccpm.ingestion.phenotypes import own_phenotypes, same_type
from hpccpm.ingestion.scans import Scan


def check_same_processing(existing: xr.Dataset, options: Options) -> None:
    """Subjects who were processed differently would differ for that reason alone."""
    history = json.loads(existing.attrs.get("ingests", "[]"))
    nodes = existing.sizes["node"]
    if not history or existing.sizes["edge"] != nodes * (nodes - 1) // 2:
        raise InputError(
            f"{options.output} was not written by ingest with all its edges, so it cannot be appended to."
        )
    before, now = history[0]["processing"], json.loads(json.dumps(options.processing))
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            raise InputError(
                f"{options.output} was made with {flag(name)} {before.get(name, 'at its default')}, "
                "but now it is "
                f"{now.get(name, 'at its default')}. Append with the same settings."
            )


def without_stored(
    names: dict[tuple[Path, str], str],
    scans: Sequence[Scan],
    existing: xr.Dataset,
    options: Options,
    note: Callable[[str], None],
) -> dict[tuple[Path, str], str]:
    """The names of those not yet in the store. A new run of a stored subject takes the stored spelling."""
    sources = defaultdict(set)
    for subject, files in zip(
        existing["subject"].values, schema.phenotype(existing, "source_file"), strict=True
    ):
        sources[subject].update(str(files).split("; "))
    stored = match_ids(names.values(), sources, str(options.output))
    by_path = {scan.path: scan for scan in scans}
    wanted, present = {}, []
    for (path, found), name in names.items():
        if name in stored and source_name(by_path[path]) in sources[stored[name]]:
            present.append(name)
        elif name in stored and options.repeats != "separate" and not options.trials:
            raise InputError(
                f"{name} is already in {options.output}, from {some(sorted(sources[stored[name]]))}, "
                f"and {path} would be a "
                "duplicate. Leave it out with --exclude, or keep both with --repeats separate."
            )
        else:
            wanted[path, found] = stored.get(name, name)
    if present:
        note(
            f"{len(set(present))} subjects are already in the store, and were not read again: "
            f"{some(dict.fromkeys(present))}."
        )
    return wanted


def after_stored(
    existing: xr.Dataset, history: list[dict[str, Any]], subjects: pd.Series, table: pd.DataFrame
) -> tuple[pd.Series, pd.DataFrame]:
    """The stored subjects and phenotypes, followed by the new."""
    first, latest = history[0], history[-1]
    if ("statistic" in first["values"]) != ("statistic" in latest["values"]):
        raise InputError(f"The store holds {first['values']}, but these files give {latest['values']}.")
    if first["atlas_digest"] and latest["atlas_digest"] not in (None, first["atlas_digest"]):
        raise InputError(
            f"The store was made with the atlas {first['atlas']}, which differs from {latest['atlas']}."
        )
    old = own_phenotypes(existing)
    for name in old.columns.intersection(table.columns):
        table[name] = same_type(table[name], old[name], "the new subjects' table")
    stored = pd.Series(existing["subject"].values, dtype=object)
    return pd.concat([stored, subjects], ignore_index=True), pd.concat([old, table], ignore_index=True)
