"""Adding subjects to a store."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import xarray as xr

from hpccpm.cohort import schema
from hpccpm.errors import InputError, some
from hpccpm.ingestion.ids import match_ids
from hpccpm.ingestion.observations import source_name
from hpccpm.ingestion.options import Options, flag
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
