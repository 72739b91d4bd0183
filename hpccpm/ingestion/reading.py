"""What a worker does with one file: read it, and give a row of edges for each observation in it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hpccpm.cohort.atlases import Atlas
from hpccpm.errors import InputError
from hpccpm.ingestion import denoising
from hpccpm.ingestion.arrays import open_array
from hpccpm.ingestion.connectivity import connectivity, trial_signals
from hpccpm.ingestion.discovery import entities, is_image
from hpccpm.ingestion.layout import Matrix, Series, check_single, interpret, stack_parts
from hpccpm.ingestion.motion import Motion, read_beside, read_motion
from hpccpm.ingestion.nodes import NodeSet
from hpccpm.ingestion.options import Options, flag
from hpccpm.ingestion.scans import Scan


@dataclass
class Row:
    """What is known about a row of edges, or about why there is none."""

    position: int = 0
    """Which of its scan's subjects it belongs to."""
    nodes: NodeSet | None = None
    evidence: str = "series"
    declared: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    """A stack's task, or a trial's row of the events table."""
    measures: dict[str, float] = field(default_factory=dict)
    problem: str | None = None
    omitted: str | None = None
    """Why a trial was left out."""
    location: Any = None
    """The file and offset at which the workspace keeps its edges."""


Rows = Iterator[tuple[Row, np.ndarray | None]]


def describe_failure(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error).rstrip(".")
    if isinstance(error, OSError) and error.strerror:
        return f"it cannot be read: {error.strerror}"
    detail = str(error).partition("\n")[0] or type(error).__name__
    return f"it is damaged, cut short or of another format ({detail})"


def read_scan(scan: Scan, options: Options, atlas: Atlas | None) -> Rows:
    """A file that cannot be read gives a row with a problem, so that all such files are listed together."""
    try:
        yield from _read(scan, options, atlas)
    except MemoryError:
        raise
    except Exception as error:  # Every format's library has its own exceptions for a damaged file.
        yield Row(position=-1, problem=describe_failure(error)), None


def _read(scan: Scan, options: Options, atlas: Atlas | None) -> Rows:
    motion = _motion(scan, options)
    if options.trials and "events" not in scan.sidecars:
        raise InputError("no events table was found for it; point to one with --events")
    if is_image(scan.path):
        yield from _from_series(_image_series(scan, motion, options, atlas), scan, motion, options)
        return
    if "node_timeseries" in scan.path.parts and options.concatenated_runs is None:
        options = replace(options, concatenated_runs=4)
    with open_array(scan.path, options.variable) as stored:
        if scan.is_stack:
            parts = stack_parts(stored, len(scan.subjects), options)
        else:
            check_single(stored, options)
            parts = [{}]
        for part in parts:
            rows: list[tuple[Row, np.ndarray | None]]
            position, *task = part.values() or [0]
            try:
                found = interpret(stored.take(part), stored, options, len(atlas.nodes) if atlas else None)
                if isinstance(found, Matrix):
                    rows = [_from_matrix(found, scan, motion, options)]
                elif options.smoothing:
                    raise InputError(
                        "it is already parcellated, so it cannot be smoothed; give --smoothing 0"
                    )
                else:
                    rows = list(_from_series(found, scan, motion, options))
            except InputError as error:
                rows = [(Row(problem=describe_failure(error)), None)]
            for row, edges in rows:
                row.position = position
                row.labels |= {"task": str(task[0] + 1)} if task else {}
                yield row, edges


def _motion(scan: Scan, options: Options) -> Motion | None:
    if "motion" in scan.sidecars:
        return read_motion(scan.sidecars["motion"], options.motion_format)
    for name in "motion", "motion_terms", "scrub", "max_mean_fd", "max_motion":
        if getattr(options, name) and getattr(options, name) != "none":
            raise InputError(
                f"{flag(name)} needs its motion parameters, and none were found; point to them with --motion"
            )
    return None


def _flagged(scan: Scan) -> np.ndarray | None:
    """The frames that XCP-D found to be outliers."""
    if "outliers" not in scan.sidecars:
        return None
    path = scan.sidecars["outliers"]
    header, *lines = path.read_text(encoding="utf-8-sig").splitlines()
    names = header.split("\t")
    column = names.index("framewise_displacement") if "framewise_displacement" in names else 0
    return read_beside(path)[0][:, column] > 0 if lines else None


def _image_series(scan: Scan, motion: Motion | None, options: Options, atlas: Atlas | None) -> Series:
    from hpccpm.ingestion.images import read_image

    assert atlas is not None
    named = entities(scan.path)
    is_native = named.get("desc") == "preproc" and named.get("space", "T1w") in ("T1w", "anat", "func")
    if is_native and atlas.is_published:
        raise InputError(f"it is in the subject's own space, but {atlas.name} is in MNI space")
    tabled = denoising.tabled_tissues(motion, options)
    tissues = [name for name in denoising.wanted_tissues(options) if name not in tabled]
    return read_image(
        scan.path, atlas, tissues, scan.sidecars, denoising.first_frame(motion, options), options
    )


def _from_matrix(
    matrix: Matrix, scan: Scan, motion: Motion | None, options: Options
) -> tuple[Row, np.ndarray]:
    if options.needs_series:
        raise InputError(f"it is already a matrix, and {flag(options.needs_series[0])} needs time series")
    measures = denoising.measure_motion(motion, 0, None, options) if motion else {}
    if (flagged := _flagged(scan)) is not None:
        measures["frames_kept"] = int((~flagged).sum())
    return Row(0, matrix.nodes, matrix.evidence, matrix.declared, measures=measures), matrix.edges


def _from_series(series: Series, scan: Scan, motion: Motion | None, options: Options) -> Rows:
    metadata = json.loads(scan.sidecars["metadata"].read_bytes()) if "metadata" in scan.sidecars else {}
    series = replace(series, tr=options.tr or metadata.get("RepetitionTime") or series.tr)
    flagged, length = _flagged(scan), len(series.signals)
    if flagged is not None and len(flagged) != length:
        if (~flagged).sum() != length:
            raise InputError(
                f"it has {length} frames, but {scan.sidecars['outliers'].name} has {len(flagged)}"
            )
        # The outliers are already gone. Give the rest back their places in time.
        spaced = np.full((len(flagged), series.nodes.count), np.nan)
        spaced[~flagged] = series.signals
        series, length = replace(series, signals=spaced), len(flagged)
    if motion and motion.frames != length:
        raise InputError(
            f"it has {length} frames, but {motion.path.name} has {motion.frames}; "
            "if that is not its motion, give --motion none"
        )
    run = denoising.clean(series, motion, flagged, options)
    measures = denoising.measure_motion(motion, run.first, series.centre, options) if motion else {}
    measures["frames_kept"] = len(run.frames)
    if run.signals is None:
        problem = (
            f"only {len(run.frames)} of its {length} frames are usable; leave such runs out with --min-frames"
        )
        yield Row(measures=measures, problem=problem), None
    elif not options.trials:
        yield Row(nodes=series.nodes, measures=measures), connectivity(run.signals, options.connectivity)
    else:
        for event, signals in trial_signals(run, length, series.tr, scan.sidecars["events"], options):
            if isinstance(signals, str):
                yield Row(labels=event, measures=measures, omitted=signals), None
            else:
                row = Row(
                    nodes=series.nodes, labels=event, measures=measures | {"trial_frames": len(signals)}
                )
                yield row, connectivity(signals, options.connectivity)
