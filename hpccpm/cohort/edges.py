"""Between square matrices and vectors of edges."""

from functools import cache
from math import isqrt
from typing import Literal

import numpy as np

from hpccpm.errors import InputError

EdgeOrder = Literal["upper", "lower"]
MAX_NODES = 5000
EDGE_ORDER_ADVICE = (
    "'upper' for numpy.triu_indices and cccpm, or 'lower' for numpy.tril_indices, nilearn and "
    "MATLAB's triu masks"
)


def nodes_for(edges: int) -> int | None:
    """The number of nodes that has this many edges, if any has."""
    nodes = (1 + isqrt(1 + 8 * edges)) // 2
    return nodes if edges and nodes * (nodes - 1) // 2 == edges else None


def check_node_count(nodes: int) -> None:
    if not 2 <= nodes <= MAX_NODES:
        raise InputError(f"found {nodes:,} nodes, but the limits are 2 and {MAX_NODES:,}")


@cache
def _flat_positions(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(nodes, 1)
    return first * nodes + second, second * nodes + first


def upper_triangle(matrix: np.ndarray) -> np.ndarray:
    return matrix.ravel()[_flat_positions(len(matrix))[0]]


def matrix_edges(matrix: np.ndarray) -> np.ndarray:
    """The edges of a symmetric matrix, or of one with a triangle left empty."""
    above, below = (matrix.ravel()[positions] for positions in _flat_positions(len(matrix)))
    if np.array_equal(above, below, equal_nan=True):
        return above
    agree = np.isclose(above, below, rtol=1e-3, atol=1e-4, equal_nan=True)
    for edges, other in (above, below), (below, above):
        if agree.all() or not np.nan_to_num(other).any():
            return edges
    row, column = divmod(int(_flat_positions(len(matrix))[0][agree.argmin()]), len(matrix))
    raise InputError(
        f"the matrix is not symmetric: row {row + 1}, column {column + 1} is {matrix[row, column]:.4g}, "
        f"but row {column + 1}, column {row + 1} is {matrix[column, row]:.4g}. Edges have no direction, so "
        "average the matrix with its transpose if that is what you intend"
    )


def to_upper_order(edges: np.ndarray, order: EdgeOrder) -> np.ndarray:
    """Reorder the last axis as `numpy.triu_indices` does."""
    if order == "upper":
        return edges
    first, second = np.triu_indices(nodes_for(edges.shape[-1]) or 0, 1)
    return edges.take(second * (second - 1) // 2 + first, axis=-1)


def edge_matrix(edges: np.ndarray, diagonal: float = np.nan) -> np.ndarray:
    nodes = nodes_for(len(edges)) or 0
    matrix = np.full(nodes * nodes, diagonal, edges.dtype)
    for positions in _flat_positions(nodes):
        matrix[positions] = edges
    return matrix.reshape(nodes, nodes)
