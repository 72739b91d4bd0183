"""A file to read, with its subject and the files that belong beside it."""

import glob
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path

from hpccpm.errors import InputError, some
from hpccpm.ingestion.arrays import NETMATS
from hpccpm.ingestion.discovery import IDENTITY, entities, is_image, repeat_labels
from hpccpm.ingestion.ids import ids_in_paths, read_order, stem
from hpccpm.ingestion.options import Options, flag, words
from hpccpm.ingestion.text import read_numbers

_BIDS_SUFFIXES = {
    "motion": ("confounds_timeseries.tsv", "confounds_regressors.tsv", "_confounds.tsv", "_motion.tsv"),
    "outliers": ("_outliers.tsv",),
    "events": ("_events.tsv",),
}
_OWN_NAMES = {"motion": ("rp_{name}.txt", "{name}.par", "{name}_motion.*"), "events": ("{name}_events.tsv",)}
_LONE_NAMES = {"motion": ("Movement_Regressors.txt", "rp_*.txt", "*.par"), "events": ("*events.tsv",)}


@dataclass(frozen=True)
class Scan:
    path: Path
    subjects: tuple[str, ...]
    """One ID, or a stack's."""
    is_stack: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    """Its session, task and run."""
    sidecars: dict[str, Path] = field(default_factory=dict)

    def signature(self) -> list[object]:
        """What changes when the scan's files do."""
        files = [self.path, *self.sidecars.values()]
        states = [
            (state.st_size, state.st_mtime_ns) for file in files if file.exists() and (state := file.stat())
        ]
        return [list(map(str, files)), list(self.sidecars), states, self.is_stack and len(self.subjects)]


def _stack_ids(files: Sequence[Path], options: Options) -> list[str] | None:
    first = files[0]
    if options.order:
        return read_order(options.order, words(options.id_column))
    if NETMATS.fullmatch(first.name):
        for folder in first.parents[:4]:
            if (folder / "subjectIDs.txt").exists():
                return read_order(folder / "subjectIDs.txt", [])
    if options.edge_order and len(files) == 1 and first.suffix.lower() in (".csv", ".tsv", ".txt"):
        table = read_numbers(first)
        if table.rows and table.rows != [str(row) for row in range(len(table.rows))]:
            return table.rows
    return None


def identify(files: Sequence[Path], depth: int, known: Iterable[str], options: Options) -> list[Scan]:
    """Say whose each file is."""
    stacked = _stack_ids(files, options)
    if stacked is not None:
        if not stacked or not all(stacked):
            raise InputError(f"{options.order or files[0]} lists no ID for some or all subjects.")
        tasks = [{"task": stem(file)} if len(files) > 1 else {} for file in files]
        return [
            Scan(file, tuple(stacked), True, repeat_labels(file, 0) or task)
            for file, task in zip(files, tasks, strict=True)
        ]
    # HCP's subject folder is above a fixed layout, whichever folder was given.
    if all("MNINonLinear" in file.parts[1:] for file in files) and not options.id_pattern:
        ids = [file.parts[file.parts.index("MNINonLinear") - 1] for file in files]
    else:
        ids = ids_in_paths(files, depth, list(known), options.id_pattern)
    return [
        Scan(file, (name,), False, repeat_labels(file, depth)) for file, name in zip(files, ids, strict=True)
    ]


def _identity(path: Path) -> tuple[str, ...]:
    found = entities(path)
    return tuple(found.get(key, "").lstrip("0") for key in IDENTITY)


class _Folders:
    """Each folder's listing, read once."""

    def __init__(self) -> None:
        self.names: dict[Path, set[str]] = {}
        self.by_identity: dict[tuple[Path, str, tuple[str, ...]], list[Path]] = defaultdict(list)

    def add(self, folder: Path, files: Iterable[Path]) -> None:
        self.names[folder] = set()
        for file in sorted(files):
            self.names[folder].add(file.name)
            for role, suffixes in _BIDS_SUFFIXES.items():
                if file.name.startswith("sub-") and file.name.endswith(suffixes):
                    self.by_identity[folder, role, _identity(file)].append(file)

    def beside(self, path: Path, role: str, is_alone: bool) -> Path | None:
        folder = path.parent
        if folder not in self.names:
            self.add(folder, folder.iterdir())
        if path.name.startswith("sub-") and (found := self.by_identity.get((folder, role, _identity(path)))):
            # XCP-D's own motion table comes before a copy of fMRIPrep's.
            return min(found, key=lambda file: ("confounds" in file.name, len(file.name)))
        for pattern in _OWN_NAMES.get(role, ()):
            for name in (
                pattern.format(name=stem(path)).replace("*", each) for each in ("txt", "tsv", "par")
            ):
                if name in self.names[folder]:
                    return folder / name
        for pattern in _LONE_NAMES.get(role, ()) if is_alone else ():
            names = [
                name for name in self.names[folder] if fnmatch(name, pattern) and not name.startswith("sub-")
            ]
            if len(names) == 1:
                return folder / names[0]
        return None


def _by_pattern(scan: Scan, role: str, pattern: str) -> Path | None:
    if pattern == "none":
        return None
    if role.endswith("mask") and Path(pattern).is_file():
        return Path(pattern).absolute()
    for name, value in ("{name}", stem(scan.path)), ("{subject}", scan.subjects[0]):
        pattern = pattern.replace(name, glob.escape(value))
    found = sorted(glob.glob(os.path.expanduser(pattern), root_dir=scan.path.parent))
    if len(found) > 1:
        raise InputError(f"{flag(role)} matches several files for {scan.path}: {some(found)}. Narrow it.")
    return scan.path.parent / found[0] if found else None


def attach_sidecars(scans: Sequence[Scan], options: Options) -> list[Scan]:
    folders, neighbours = _Folders(), Counter(scan.path.parent for scan in scans)
    events_folder = Path(options.events) if options.events and Path(options.events).is_dir() else None
    if events_folder:
        folders.add(events_folder, events_folder.absolute().glob("sub-*/**/*_events.tsv"))
    attached = []
    for scan in scans:
        found: dict[str, Path | None] = {}
        for role in (
            "motion",
            "outliers",
            "white_mask",
            "csf_mask",
            "brain_mask",
            *["events"] * options.trials,
        ):
            if role == "events" and events_folder:
                found[role] = next(
                    iter(folders.by_identity.get((events_folder, role, _identity(scan.path)), [])), None
                )
            elif pattern := getattr(options, role, None):
                found[role] = _by_pattern(scan, role, pattern)
            elif (
                role in _BIDS_SUFFIXES
                and not scan.is_stack
                and not (role == "outliers" and is_image(scan.path))
            ):
                found[role] = folders.beside(scan.path, role, neighbours[scan.path.parent] == 1)
        if (metadata := f"{stem(scan.path)}.json") in folders.names.get(scan.path.parent, ()):
            found["metadata"] = scan.path.parent / metadata
        attached.append(replace(scan, sidecars={role: path for role, path in found.items() if path}))
    shared = Counter(scan.sidecars["motion"] for scan in attached if "motion" in scan.sidecars)
    if options.motion and shared and max(shared.values()) > 1:
        raise InputError(
            f"--motion gives several runs the same file, {shared.most_common(1)[0][0]}. Use {{name}}."
        )
    return attached
