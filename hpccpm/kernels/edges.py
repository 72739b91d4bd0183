"""The edge-major copy of the connectivity that the kernels read."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.compilation import aligned_zeros, summing_kernel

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
    fc = _read_only(fc)
    rows = np.arange(len(fc)) if rows is None else np.array(rows, dtype=np.int64)
    values = aligned_zeros((fc.shape[1], len(rows)), np.float32)
    starts = np.zeros(len(values) + 1, np.int64)
    _transpose(fc, rows, values, starts)
    missing_rows = np.empty(starts[-1], np.int32)
    _fill_missing(values, starts, missing_rows)
    return Edges(values, starts, missing_rows)


def take_edges(edges: Edges, mask: np.ndarray) -> Edges:
    counts = np.diff(edges.missing_starts)
    return Edges(
        edges.values[mask], np.append(0, counts[mask].cumsum()), edges.missing_rows[mask.repeat(counts)]
    )


def count_missing(fc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of NaN and of infinite edges in each row of an (observation, edge) array."""
    return _count_missing(_read_only(fc))


def _read_only(fc: np.ndarray) -> np.ndarray:
    """Numba would compile once for each kind of array, so it is given one kind."""
    fc = np.ascontiguousarray(fc, dtype=np.float32).view()
    fc.flags.writeable = False
    return fc


@summing_kernel
def _count_missing(fc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    missing, infinite = np.zeros(len(fc), np.int64), np.zeros(len(fc), np.int64)
    for row in range(len(fc)):
        absent = endless = np.int32(0)
        for edge in range(fc.shape[1]):
            absent = np.int32(absent + np.isnan(fc[row, edge]))
            endless = np.int32(endless + (abs(fc[row, edge]) == np.float32(np.inf)))
        missing[row], infinite[row] = absent, endless
    return missing, infinite


@summing_kernel
def imputed_rows(edges: Edges, chosen: np.ndarray, training: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(chosen edge, row) in float64, where missing values take the mean of the `training` mask's rows."""
    out, values = np.empty((len(chosen), len(rows))), np.empty(len(training))
    for index, edge in enumerate(chosen):
        missing = edges.missing_rows[edges.missing_starts[edge] : edges.missing_starts[edge + 1]]
        for row in range(len(values)):
            values[row] = edges.values[edge, row]
        if len(missing):
            total, count = 0.0, 0
            for row in missing:
                values[row], count = 0.0, count - training[row]
            for row in range(len(values)):
                total, count = total + values[row] * training[row], count + training[row]
            for row in missing:
                values[row] = total / max(count, 1)
        for i, row in enumerate(rows):
            out[index, i] = values[row]
    return out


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
