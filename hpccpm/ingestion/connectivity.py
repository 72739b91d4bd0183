"""From clean series to Fisher-transformed edges, for a whole run or for each trial in it."""

from collections.abc import Iterator
from math import ceil
from pathlib import Path

import numpy as np

from hpccpm.cohort.edges import upper_triangle
from hpccpm.errors import InputError, some
from hpccpm.ingestion.denoising import FEWEST_FRAMES, Clean
from hpccpm.ingestion.options import Options, words
from hpccpm.tables import parse_columns, read_cells


def fisher_z(r: np.ndarray) -> np.ndarray:
    """A correlation of ±1 has no finite z, and means that two nodes are copies. It becomes missing."""
    return np.arctanh(np.where(np.abs(r) < 1 - 1e-10, r, np.nan))


def connectivity(signals: np.ndarray, kind: str) -> np.ndarray:
    """The edges of (frame, node) signals. Those of a node with no signal are NaN."""
    centred = signals - signals.mean(axis=0)
    if kind == "pearson":
        return fisher_z(upper_triangle(_normalise(centred.T @ centred)))
    spread = centred.std(axis=0)
    alive = spread > 0
    scaled = centred[:, alive] / spread[alive]
    if kind.startswith("shrunk"):
        from sklearn.covariance import ledoit_wolf

        covariance = ledoit_wolf(scaled, assume_centered=True)[0]
    else:
        covariance = scaled.T @ scaled
    if kind.endswith("partial"):
        eigenvalues, vectors = np.linalg.eigh(covariance)
        if eigenvalues[0] < 1e-10 * eigenvalues[-1]:
            raise InputError(
                f"its {len(signals)} frames hold too little independent signal for "
                "partial correlations among "
                f"{alive.sum()} nodes; use --connectivity shrunk-partial"
            )
        correlation = -_normalise((vectors / eigenvalues) @ vectors.T)
    else:
        correlation = _normalise(covariance)
    matrix = np.full((len(alive), len(alive)), np.nan)
    matrix[np.ix_(alive, alive)] = correlation
    return fisher_z(upper_triangle(matrix))


def _normalise(products: np.ndarray) -> np.ndarray:
    scale = np.sqrt(products.diagonal())
    scale = 1 / np.where(scale > 0, scale, np.nan)
    return products * scale * scale[:, None]


def trial_signals(
    run: Clean, length: int, tr: float | None, events: Path, options: Options
) -> Iterator[tuple[dict[str, str], np.ndarray | str]]:
    """Each event's row of the table, with its frames or the reason that it has too few."""
    if tr is None:
        raise InputError("trials need the time between frames, which it does not state; give --tr")
    assert run.signals is not None
    cells = read_cells(events)
    cells.columns = [
        name.lower() if name.lower() in ("onset", "duration", "trial_type") else name for name in cells
    ]
    timing = ["onset"] if options.trial_frames else ["onset", "duration"]
    if absent := [name for name in timing + ["trial_type"] * bool(options.trial_types) if name not in cells]:
        raise InputError(f"{events.name} has no column {some(absent)}")
    cells = cells.assign(trial=np.arange(1, len(cells) + 1).astype(str))
    if options.trial_types:
        present = sorted(set(cells["trial_type"]))
        cells = cells[cells["trial_type"].isin(words(options.trial_types))]
        if cells.empty:
            raise InputError(f"{events.name} has none of the --trial-types, only {some(present, 10)}")
    times = parse_columns(cells[timing], events.name, note=lambda _: None)
    if any(column.dtype.kind not in "if" or column.isna().any() for _, column in times.items()):
        raise InputError(f"{events.name} needs a number for every {' and '.join(timing)}")
    for line, row in cells.iterrows():
        begins = times.at[line, "onset"] + options.trial_offset
        start = _next_frame(begins, tr)
        stop = (
            start + options.trial_frames
            if options.trial_frames
            else _next_frame(begins + times.at[line, "duration"], tr)
        )
        inside = (run.frames >= start) & (run.frames < stop)
        if start < run.first or stop > length:
            yield dict(row), "reaches outside its run"
        elif inside.sum() < FEWEST_FRAMES:
            yield dict(row), f"has fewer than {FEWEST_FRAMES} frames"
        else:
            yield dict(row), run.signals[inside]


def _next_frame(seconds: float, tr: float) -> int:
    """The first frame at or after a time. A header's float32 TR must not push it one further."""
    return ceil(seconds / tr - 1e-3)
