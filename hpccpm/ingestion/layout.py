"""Deciding what an array is: a series, a matrix, a vector of edges, or a stack of any of them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from hpccpm.cohort.edges import (
    EDGE_ORDER_ADVICE,
    check_node_count,
    edge_matrix,
    matrix_edges,
    nodes_for,
    to_upper_order,
)
from hpccpm.errors import InputError, some
from hpccpm.ingestion.arrays import Shape, Stored, Unsettled
from hpccpm.ingestion.nodes import NodeSet, counting_prefix, label_key
from hpccpm.ingestion.options import Options

ROUNDING = 1e-5
_ANY_AXIS = re.compile(r"(|v|x|var|col|column|row|t|tr|tp|time|timepoint|frame|vol|volume|scan)[ _.-]?")


@dataclass(frozen=True)
class Series:
    signals: np.ndarray
    """(frame, node)"""
    nodes: NodeSet
    tr: float | None = None
    tissues: dict[str, np.ndarray] = field(default_factory=dict)
    """Nuisance signals taken from an image."""
    centre: np.ndarray | None = None
    """The image's centre, in millimetres."""


@dataclass(frozen=True)
class Matrix:
    edges: np.ndarray
    nodes: NodeSet
    evidence: str
    """What the values show themselves to be: "r", "z", "covariance" or "unknown"."""
    declared: str | None
    """What the format says that they are."""


class UnsettledOrientation(Unsettled):
    def __init__(self, shape: Shape) -> None:
        super().__init__(
            f"it is {shape[0]} x {shape[1]}, and nothing shows which axis is time. Give --orientation "
            "time-by-node or node-by-time, or an --atlas. If each row is one subject's edges, give --order "
            "and --edge-order instead"
        )
        self.shape = shape


def orientation_from_lengths(shapes: Sequence[Shape]) -> str | None:
    """Time is the axis whose length varies, unless that could as well be a few files short of a node."""
    for time, name in enumerate(("time-by-node", "node-by-time")):
        lengths, (nodes, *others) = (
            Counter(shape[time] for shape in shapes),
            {shape[1 - time] for shape in shapes},
        )
        signs = (
            max(lengths) > 1.1 * min(lengths),
            len(lengths) > 2 and 2 * max(lengths.values()) <= len(shapes),
            min(lengths) > nodes,
        )
        if not others and len(lengths) > 1 and sum(signs) >= 2:
            return name
    return None


def _is_symmetric(square: np.ndarray) -> bool:
    return bool(np.allclose(square, square.T, rtol=1e-3, atol=1e-4, equal_nan=True))


def stack_parts(stored: Stored, subjects: int, options: Options) -> list[dict[int, int]]:
    """The index of each subject's part, by subject and then by task."""
    shape = stored.shape
    layouts: list[tuple[int, ...]]
    if len(shape) == 2 and stored.values and subjects == 1:  # MATLAB drops a last axis of length 1.
        return [{}]
    if len(shape) == 2 and subjects not in shape:
        raise Unsettled(
            f"its shape is {shape}, but --order names {subjects} subjects. It is for stacks, "
            "with an ID per row"
        )
    if len(shape) == 2 and options.edge_order is None:
        raise Unsettled(f"tools order edges differently, so give --edge-order: {EDGE_ORDER_ADVICE}")
    if len(shape) == 2:
        layouts = [(axis,) for axis in (0, 1) if nodes_for(shape[1 - axis])]
    elif len(shape) in (3, 4):
        leading, trailing = tuple(range(len(shape) - 2)), tuple(range(2, len(shape)))
        square = [axes for axes, (a, b) in ((leading, shape[-2:]), (trailing, shape[:2])) if a == b]
        is_series = options.orientation or not square
        layouts = [leading, trailing] if is_series else square
        if stored.values:
            layouts = [leading if stored.values == "z statistic" else trailing]
    else:
        layouts = []
    if not layouts:
        raise InputError(f"its shape is {shape}, which is not a stack of matrices, series or edge vectors")
    fitting = [axes for axes in layouts if shape[axes[0]] == subjects]
    if not fitting:
        raise Unsettled(
            f"its shape is {shape}, but the list of IDs names {subjects} subjects. List each once"
        )
    if len(fitting) > 1 and len(shape) > 2:
        parts = [stored.take(dict.fromkeys(axes, 0)) for axes in fitting]
        fitting = [
            axes
            for axes, part in zip(fitting, parts, strict=True)
            if part.shape[0] == part.shape[1] and _is_symmetric(part)
        ]
        if len(fitting) != 1:
            raise InputError(
                f"its shape is {shape}, so either end could be subjects. Save one file per subject"
            )
    axes = fitting[0]
    return [dict(zip(axes, at, strict=True)) for at in product(*(range(shape[axis]) for axis in axes))]


def check_single(stored: Stored, options: Options) -> None:
    """Refuse a stack that comes without its subjects' IDs."""
    axes = sum(size > 1 for size in stored.shape)
    if axes > 2 or (axes == 2 and options.edge_order and stored.shape[0] != stored.shape[1]):
        raise Unsettled(
            f"it is a stack of shape {stored.shape} with no IDs, and rows are never matched by position. "
            "Give --order, a file with each subject's ID on a line of its own"
        )


def interpret(
    array: np.ndarray, stored: Stored, options: Options, atlas_nodes: int | None
) -> Series | Matrix:
    """One subject's array."""
    array = np.squeeze(array)
    if array.ndim < 2:
        return _vector(array, options)
    size = min(array.shape)
    square = array.shape[0] == array.shape[1]
    corner = array[: min(size, 8), : min(size, 8)]
    if not stored.is_series or (square and _is_symmetric(corner) and _is_symmetric(array)):
        same_labels = _names_nodes(stored.rows) and _names_nodes(stored.columns)
        if square and (stored.values or same_labels or not options.orientation or _is_symmetric(array)):
            return _matrix(array, stored)
        cut_short = size > 2 and _is_symmetric(corner) and _is_symmetric(array[:size, :size])
        if stored.values or options.values or (cut_short and np.nan_to_num(array[:size, :size]).any()):
            raise InputError(
                f"it is {array.shape[0]} x {array.shape[1]}, but a matrix is square; it may be cut short"
            )
    if _time_axis(array.shape, stored, options, atlas_nodes) == 1:
        array, labels = array.T, stored.rows
    else:
        labels = stored.columns
    check_node_count(array.shape[1])
    if np.isinf(array).any():
        frame, node = np.argwhere(np.isinf(array))[0] + 1
        raise InputError(f"frame {frame} of node {node} is infinite")
    return Series(array, _node_set(labels, array.shape[1], stored.hashed), stored.tr)


def _names_nodes(labels: list[str] | None) -> bool:
    """Labels such as 0, 1, 2 or V1, V2 could count frames as well as nodes."""
    if not labels:
        return False
    prefix = counting_prefix(labels)
    if prefix is not None:
        return not _ANY_AXIS.fullmatch(prefix)
    return not all(re.fullmatch(r"[\d.,]+", label) for label in labels)


def _time_axis(shape: Shape, stored: Stored, options: Options, atlas_nodes: int | None) -> int:
    by_columns, by_rows = stored.is_series or _names_nodes(stored.columns), _names_nodes(stored.rows)
    if options.orientation:
        axis = int(options.orientation == "node-by-time")
        if by_columns != by_rows and axis != by_rows:
            where = "rows" if by_rows else "columns"
            raise InputError(
                f"its {where} are labelled as nodes, which contradicts --orientation {options.orientation}"
            )
        return axis
    if by_columns != by_rows:
        return int(by_rows)
    if atlas_nodes is None:
        raise UnsettledOrientation(shape)
    if atlas_nodes not in shape:
        raise InputError(f"it is {shape[0]} x {shape[1]}, but the atlas has {atlas_nodes} nodes")
    return int(shape[0] == atlas_nodes)


def _node_set(labels: list[str] | None, count: int, hashed: bool = False) -> NodeSet:
    repeated = [key for key, times in Counter(map(label_key, labels or ())).items() if times > 1]
    if repeated:
        raise InputError(f"its labels repeat {some(map(repr, repeated))}")
    return NodeSet(count, tuple(labels) if labels else None, hashed)


def _vector(edges: np.ndarray, options: Options) -> Matrix:
    nodes = nodes_for(edges.size)
    if nodes is None or edges.ndim == 0:
        raise InputError(f"it holds one row of {edges.size} values, which is not one per pair of nodes")
    if options.edge_order is None:
        raise Unsettled(f"it is a vector of edges, so give --edge-order: {EDGE_ORDER_ADVICE}")
    check_node_count(nodes)
    edges = _checked(to_upper_order(edges, options.edge_order))
    return Matrix(edges, NodeSet(nodes), "z" if (np.abs(edges) > 1 + ROUNDING).any() else "unknown", None)


def _matrix(array: np.ndarray, stored: Stored) -> Matrix:
    check_node_count(len(array))
    nodes = _node_set(stored.columns or stored.rows, len(array))
    if stored.rows and stored.columns:
        rows = {label_key(label): position for position, label in enumerate(stored.rows)}
        columns = [label_key(label) for label in stored.columns]
        if rows.keys() == set(columns):
            array = array[[rows[label] for label in columns]]
        elif _names_nodes(stored.rows):
            if _names_nodes(stored.columns):
                raise InputError(
                    f"its rows and columns have different labels: {some(rows.keys() ^ set(columns))}"
                )
            nodes = _node_set(stored.rows, len(array))
    try:
        edges = matrix_edges(array)
    except InputError as error:
        _checked(np.where(np.isinf(array), array, array.T)[np.triu_indices(len(array), 1)])
        raise InputError(f"{error}. If it is a time series, give --orientation") from None
    edges, diagonal = _checked(edges), array.diagonal()
    diagonal = diagonal[~np.isnan(diagonal) & (diagonal != 0)]
    largest = np.abs(np.nan_to_num(edges)).max()
    if len(diagonal) and np.isfinite(diagonal).all() and diagonal.max() > 1.5 * diagonal.min() > 0:
        evidence = "covariance" if largest <= diagonal.max() else "z" if largest > 1 + ROUNDING else "unknown"
    elif largest > 1 + ROUNDING:
        evidence = "z"
    else:
        evidence = "r" if len(diagonal) and np.allclose(diagonal, 1, atol=1e-3) else "unknown"
    return Matrix(edges, nodes, evidence, stored.values)


def _checked(edges: np.ndarray) -> np.ndarray:
    """Refuse infinite edges, and mark the zeros that stand for an empty parcel as missing."""
    if (np.abs(edges) > np.finfo(np.float32).max).any():
        first, second = np.argwhere(edge_matrix(np.abs(edges)) > np.finfo(np.float32).max)[0] + 1
        raise InputError(
            f"the edge between nodes {first} and {second} is infinite; use NaN for a missing edge"
        )
    zero = edges == 0
    nodes = nodes_for(len(edges)) or 0
    if zero.sum() < nodes - 1:
        return edges
    empty = np.asarray(edge_matrix(zero | np.isnan(edges), diagonal=True).all(axis=0))
    first, second = np.triu_indices(nodes, 1)
    lost = empty[first] | empty[second]
    # In a thresholded matrix, zeros are values.
    return edges if zero[~lost].sum() > 0.05 * (~lost).sum() else np.where(lost, np.nan, edges)
