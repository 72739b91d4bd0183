"""From the rows that workers read to observations: who stays, what is transformed, what is averaged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hpccpm.cohort.summary import counted
from hpccpm.errors import InputError, some
from hpccpm.ingestion.connectivity import fisher_z
from hpccpm.ingestion.ids import stem
from hpccpm.ingestion.layout import ROUNDING
from hpccpm.ingestion.nodes import NodeSet, find_disagreements, rearrange
from hpccpm.ingestion.options import Options, flag
from hpccpm.ingestion.reading import Row
from hpccpm.ingestion.scans import Scan
from hpccpm.ingestion.workspace import load_edges
from hpccpm.tables import parse_columns

Note = Callable[[str], None]
REPEATS = ("session", "task", "run")
_LISTED_PROBLEMS = 50
TRANSFORMS = {
    "series": "Fisher z of correlations computed from time series",
    "r": "Fisher z of the files' correlations",
    "z": "Fisher z, as the files held it",
    "z statistic": "z statistics, as the files held them",
}


@dataclass(frozen=True)
class Entry:
    """A row, with whose it is."""

    subject: str
    scan: Scan
    row: Row

    @property
    def labels(self) -> dict[str, str]:
        return self.scan.labels | self.row.labels

    @property
    def place(self) -> str:
        return (
            f"{self.scan.path} ({self.subject})"
            if self.scan.is_stack and self.row.position >= 0
            else str(self.scan.path)
        )


def make_entries(
    scans: Sequence[Scan], rows: Sequence[Sequence[Row]], names: Mapping[tuple[Path, str], str]
) -> list[Entry]:
    """The rows of the subjects in `names`, and any failure of a whole stack."""
    found = []
    for scan, own in zip(scans, rows, strict=True):
        for row in own:
            name = names.get((scan.path, scan.subjects[row.position]))
            if name or row.position < 0:
                found.append(Entry(name or "", scan, row))
    return found


def _moved_too_much(row: Row, options: Options) -> str | None:
    for limit, measure, sign in (
        ("max_mean_fd", "mean_fd", 1),
        ("max_motion", "max_motion", 1),
        ("min_frames", "frames_kept", -1),
    ):
        bound = getattr(options, limit)
        if bound and measure not in row.measures and not row.problem:
            row.problem = f"{flag(limit)} cannot be applied, because its {measure} is unknown"
        elif bound and sign * row.measures.get(measure, bound) > sign * bound:
            return f"{flag(limit)} {bound:g}"
    return None


def usable(entries: Sequence[Entry], options: Options, atlas_nodes: int | None, note: Note) -> list[Entry]:
    """Leave out what the user asked to, and stop at anything else that cannot go in."""
    left_out: dict[str, list[str]] = defaultdict(list)
    kept = []
    for entry in entries:
        if reason := _moved_too_much(entry.row, options):
            left_out[f"by {reason}"].append(entry.subject + _suffix(entry.scan.labels))
        elif entry.row.omitted:
            label = f"{entry.subject}{_suffix(entry.scan.labels)} trial {entry.labels['trial']}"
            left_out[f"trials, as each {entry.row.omitted}"].append(label)
        else:
            kept.append(entry)
    for reason, names in left_out.items():
        note(f"Left out {len(set(names))} {reason}: {some(dict.fromkeys(names), 20)}.")
    sound = [entry.row for entry in kept if not entry.row.problem]
    if sound:
        series = sum(row.evidence == "series" for row in sound)
        usually_series = 2 * series > len(sound)
        for row in sound:
            if (row.evidence == "series") != usually_series:
                row.problem = (
                    "it is a matrix among time series"
                    if usually_series
                    else "it is not square, unlike the other files"
                )
        mismatches = find_disagreements(count_node_sets(kept), atlas_nodes)
        for row in sound:
            row.problem = row.problem or (mismatches.get(row.nodes) if row.nodes else None)
    failed = [entry for entry in kept if entry.row.problem]
    whole_files = {entry.scan.path for entry in failed if entry.row.position < 0}
    kept = [entry for entry in kept if not entry.row.problem and entry.scan.path not in whole_files]
    if failed and not (options.skip_unreadable and kept):
        advice = (
            "The work on the rest is kept. Repair these and run the same command again, or leave them out "
            "with --skip-unreadable."
        )
        raise InputError(
            f"{len(failed)} of {len(entries)} could not be read:\n{_listing(failed)}"
            + f"\n{advice}" * bool(kept)
        )
    if failed:
        note(f"Left out {len(failed)} that could not be read:\n{_listing(failed)}")
    if not kept:
        raise InputError(
            "Nothing is left. "
            + " ".join(f"Left out {len(set(names))} {why}." for why, names in left_out.items())
        )
    return kept


def count_node_sets(entries: Sequence[Entry]) -> Counter[NodeSet]:
    return Counter(entry.row.nodes for entry in entries if entry.row.nodes and not entry.row.problem)


def _suffix(labels: dict[str, str]) -> str:
    return "".join(f" {name} {labels[name]}" for name in REPEATS if name in labels)


def _listing(failed: Sequence[Entry]) -> str:
    places = defaultdict(list)
    for entry in failed:
        places[entry.row.problem].append(entry.place)
    lines = [f"  {some(names, 20)}: {problem}." for problem, names in places.items()]
    rest = [f"  and {len(lines) - _LISTED_PROBLEMS} other problems."] * (len(lines) > _LISTED_PROBLEMS)
    return "\n".join(lines[:_LISTED_PROBLEMS] + rest)


def decide_values(entries: Sequence[Entry], given: str | None) -> str:
    """What the rows hold, as a key of `TRANSFORMS`. It is decided once, for the whole cohort."""
    seen = {entry.row.evidence: entry.place for entry in reversed(entries)}
    if "series" in seen:
        return "series"
    declared = {entry.row.declared: entry.place for entry in reversed(entries) if entry.row.declared}
    for kind, place in declared.items():
        if len(declared) > 1 or (given or kind[0]) != kind[0]:
            other = f"--values is {given}" if len(declared) == 1 else "other files' format does not"
            raise InputError(f"The format of {place} says that it holds {kind}, but {other}.")
    everywhere = all(entry.row.declared for entry in entries)
    values = next(iter(declared)) if everywhere else given
    if values == "r" and "z" in seen:
        raise InputError(
            f"{seen['z']} has values beyond ±1, so they cannot be correlations. If they are Fisher z, "
            "give --values z."
        )
    if values:
        return values
    informative = [
        entry
        for entry in entries
        if entry.row.evidence != "unknown" or not np.isnan(load_edges(entry.row)).all()
    ]
    seen = {(entry.row.declared or entry.row.evidence)[0]: entry.place for entry in reversed(informative)}
    if "c" in seen:
        raise InputError(
            f"{seen['c']} has an uneven diagonal, like a covariance matrix. Convert it to correlations, "
            "or give "
            "--values z to keep the values as they are."
        )
    if "r" in seen and "z" in seen:
        raise InputError(
            f"{seen['r']} looks like correlations, but {seen['z']} has values beyond ±1. Make them alike, "
            "or give "
            "--values z if all are Fisher z."
        )
    if "z" in seen or seen.keys() == {"r"}:
        return "z" if "z" in seen else "r"
    raise InputError(
        f"{seen.get('u', entries[0].place)} lies within ±1 but has no diagonal of ones, "
        "so it could hold correlations "
        "or Fisher z. Say which with --values r or --values z."
    )


def check_repeats(subjects: Sequence[str], scans: Sequence[Scan], options: Options) -> None:
    """Several files under one ID are a mistake, until the user says that they are runs."""
    if options.repeats or options.trials:
        return
    files = defaultdict(list)
    for subject, scan in zip(subjects, scans, strict=True):
        files[subject].append(scan.path)
    repeated = {subject: paths for subject, paths in files.items() if len(paths) > 1}
    for subject, paths in repeated.items():
        raise InputError(
            f"Found repeats of {counted(len(repeated), 'ID')}: {subject} appears {len(paths)} times, "
            f"in {some(dict.fromkeys(paths), 3)}. "
            "If these are runs, sessions or tasks, give --repeats combine, combine-runs or separate. "
            "If they are duplicates, correct them, or choose among them with --include or --ignore."
        )


def group(entries: Sequence[Entry], repeats: str | None) -> list[list[Entry]]:
    """The rows that make up each observation."""
    if repeats not in ("combine", "combine-runs"):
        return [[entry] for entry in entries]
    groups = defaultdict(list)
    for entry in entries:
        apart = [entry.labels.get(name) for name in ("session", "task") if repeats == "combine-runs"]
        groups[entry.subject, *apart].append(entry)
    return list(groups.values())


def _weights(entries: Sequence[Entry]) -> np.ndarray:
    frames = np.array([entry.row.measures.get("frames_kept", 0) for entry in entries], float)
    return frames if frames.all() else np.ones(len(entries))


def observation_edges(
    entries: Sequence[Entry], positions: dict[NodeSet, np.ndarray], values: str
) -> np.ndarray:
    """The mean of the rows' Fisher z, weighted by their frames, over the rows in which an edge is present."""
    total, weight = np.zeros(1), np.zeros(1)
    for entry, frames in zip(entries, _weights(entries), strict=True):
        assert entry.row.nodes is not None
        edges = rearrange(load_edges(entry.row), entry.row.nodes.count, positions[entry.row.nodes])
        if values == "r":
            if (np.abs(edges) > 1 + ROUNDING).any():
                raise InputError(f"{entry.place} has values beyond ±1, so they cannot be correlations.")
            edges = fisher_z(edges.astype(np.float64))
        if len(entries) == 1:
            return edges
        total, weight = total + frames * np.nan_to_num(edges), weight + frames * ~np.isnan(edges)
    return total / np.where(weight > 0, weight, np.nan)


def _measures(entries: Sequence[Entry]) -> dict[str, float]:
    combined = {}
    for name in entries[0].row.measures:
        values = np.array([entry.row.measures.get(name, np.nan) for entry in entries])
        if name == "mean_fd":
            combined[name] = np.average(values, weights=_weights(entries))
        else:
            combined[name] = values.max() if name == "max_motion" else values.sum()
    return combined


def observation_table(groups: Sequence[Sequence[Entry]], options: Options, note: Note) -> pd.DataFrame:
    """What the files themselves say about each observation."""
    records = []
    alike = Counter(
        (entries[0].subject, *map(entries[0].labels.get, (*REPEATS, "trial"))) for entries in groups
    )
    unnumbered = max(alike.values()) > 1
    numbers: dict[str, dict[object, int]] = defaultdict(dict)
    for entries in groups:
        first, *others = (entry.labels for entry in entries)
        record: dict[str, object] = {
            name: label for name, label in first.items() if all(other.get(name) == label for other in others)
        }
        subject, scan = entries[0].subject, entries[0].scan
        if unnumbered or (options.trials and "run" not in record):
            # Runs that their names do not number are numbered in the order of those names.
            key = (scan.path, entries[0].row.position)
            record["run"] = str(numbers[subject].setdefault(key, len(numbers[subject]) + 1))
        record |= _measures(entries)
        if options.repeats in ("combine", "combine-runs"):
            record["runs_combined"] = len(entries)
        records.append(
            record | {"source_file": "; ".join(dict.fromkeys(source_name(entry.scan) for entry in entries))}
        )
    return parse_columns(
        pd.DataFrame(records), "the events tables", ["session", "task", "run", "source_file"], note
    )


def source_name(scan: Scan) -> str:
    """A file's name, with its folder where the name alone says little."""
    return (
        scan.path.name
        if scan.is_stack or scan.subjects[0] in stem(scan.path)
        else "/".join(scan.path.parts[-2:])
    )
