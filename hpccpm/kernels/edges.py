"""The edge-major copy of the connectivity that the kernels read."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import summing_kernel

TILE = 64


class Edges(NamedTuple):
    """Values exactly as given, with each missing one listed and replaced by a placeholder.

    The placeholder is the edge's mean, so the step from it to a training fold's mean is small.
    """

    values: np.ndarray
    """(edge, observation) float32"""
    missing_starts: np.ndarray
    """(edge + 1) positions in `missing_rows`"""
    missing_rows: np.ndarray


def edge_major(fc: np.ndarray, rows: np.ndarray | None = None) -> Edges:
    """Copy `rows` of an (observation, edge) array, in which NaN is missing."""
    fc = np.ascontiguousarray(fc, dtype=np.float32).view()
    fc.flags.writeable = False  # Numba would compile once for each kind of array.
    rows = np.arange(len(fc)) if rows is None else np.array(rows, dtype=np.int64)
    values = np.empty((fc.shape[1], len(rows)), np.float32)
    starts = np.zeros(len(values) + 1, np.int64)
    _transpose(fc, rows, values, starts)
    missing_rows = np.empty(starts[-1], np.int32)
    _fill_missing(values, starts, missing_rows)
    return Edges(values, starts, missing_rows)


def observation_major(edges: Edges, chosen: np.ndarray) -> np.ndarray:
    """The `chosen` edges as an (observation, edge) float64 array, with NaN where missing."""
    values = edges.values[chosen].astype(np.float64)
    counts = edges.missing_starts[chosen + 1] - edges.missing_starts[chosen]
    places = np.repeat(edges.missing_starts[chosen + 1] - counts.cumsum(), counts) + np.arange(counts.sum())
    values[np.repeat(np.arange(len(chosen)), counts), edges.missing_rows[places]] = np.nan
    return values.T


@summing_kernel
def _transpose(fc: np.ndarray, rows: np.ndarray, values: np.ndarray, starts: np.ndarray) -> None:
    for first in range(0, len(values), TILE):
        tile = values[first : first + TILE]
        for position in range(len(rows)):
            source = fc[rows[position], first:]
            for edge in range(len(tile)):
                tile[edge, position] = source[edge]
        for edge in range(len(tile)):
            missing = 0
            for position in range(len(rows)):
                missing += np.isnan(tile[edge, position])
            starts[first + edge + 1] = starts[first + edge] + missing


@summing_kernel
def _fill_missing(values: np.ndarray, starts: np.ndarray, missing_rows: np.ndarray) -> None:
    for edge in range(len(values)):
        missing = missing_rows[starts[edge] : starts[edge + 1]]
        if len(missing) == 0:
            continue
        total, found = 0.0, 0
        for row in range(values.shape[1]):
            if np.isnan(values[edge, row]):
                missing[found] = row
                found += 1
            else:
                total += values[edge, row]
        for row in missing:
            values[edge, row] = total / max(values.shape[1] - found, 1)
