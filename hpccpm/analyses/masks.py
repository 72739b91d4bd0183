"""Masks of edges as people hold them: vectors, square matrices, and files of one or two."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hpccpm.cohort.edges import EDGE_ORDER_ADVICE, matrix_edges
from hpccpm.cohort.schema import node_table
from hpccpm.errors import InputError, some
from hpccpm.ingestion.arrays import open_array
from hpccpm.ingestion.nodes import counting_prefix, label_key
from hpccpm.ingestion.reading import describe_failure

SIGNS = ("positive", "negative")
_NAMED_SIGNS = {"positive": r"(?<![a-z])(pos|high)", "negative": r"(?<![a-z])(neg|low)"}


def read_masks(source: Any, cohort: xr.Dataset) -> np.ndarray:
    """Both signs, from one mask of 0, 1 and -1, or from a file's pair of named masks."""
    if isinstance(source, xr.DataArray) and "network" in source.dims:
        return np.stack([read_one_sign(source.sel(network=sign), cohort, sign) for sign in SIGNS])
    if isinstance(source, str | Path) and (pair := _named_pair(Path(source).expanduser())):
        return np.stack([_signs(source, cohort, pair[sign]) != 0 for sign in SIGNS])
    signs = _signs(source, cohort)
    return np.stack([signs > 0, signs < 0])


def read_one_sign(source: Any, cohort: xr.Dataset, sign: str) -> np.ndarray:
    pair = _named_pair(Path(source).expanduser()) if isinstance(source, str | Path) else {}
    signs = _signs(source, cohort, pair.get(sign))
    if (signs > 0).any() and (signs < 0).any():
        raise InputError(f"The {sign} mask holds both 1 and -1. Give it alone, not as one of a pair.")
    return signs != 0


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    import h5py
    from scipy.io import whosmat

    if path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            return {name: arrays[name].shape for name in arrays}
    if path.suffix.lower() != ".mat":
        return {}
    if not h5py.is_hdf5(path):
        return {name: shape for name, shape, _ in whosmat(str(path))}
    with h5py.File(path) as file:
        return {name: getattr(item, "shape", ()) for name, item in file.items()}


def _named_pair(path: Path) -> dict[str, str]:
    """The arrays named for each sign, in a file that holds several square ones."""
    try:
        shapes = _shapes(path)
    except Exception as error:  # Each format's library has its own exceptions.
        raise InputError(f"{path}: {describe_failure(error)}.") from None
    squares = [name for name, shape in shapes.items() if len(shape) == 2 and shape[0] == shape[1] > 1]
    if len(squares) < 2:
        return {}
    named = {
        sign: [name for name in squares if re.search(pattern, re.sub("(?=[A-Z][a-z])", "_", name).lower())]
        for sign, pattern in _NAMED_SIGNS.items()
    }
    if any(len(names) != 1 for names in named.values()) or named["positive"] == named["negative"]:
        raise InputError(
            f"{path} holds several matrices: {some(squares)}. Name one for each sign, as in pos_mask and "
            "neg_mask, or save each in its own file and give {positive: FILE, negative: FILE}."
        )
    return {sign: names[0] for sign, names in named.items()}


def _signs(source: Any, cohort: xr.Dataset, variable: str | None = None) -> np.ndarray:
    """1, -1 or 0 for every edge of the atlas."""
    name = str(source) if isinstance(source, str | Path) else "The mask"
    labels: list[Any] = []
    try:
        if isinstance(source, str | Path):
            with open_array(Path(source).expanduser(), variable) as stored:
                values, labels = np.squeeze(stored.take()), [stored.rows, stored.columns]
        else:
            values = np.asarray(source, float)
            labels = [list(map(str, axis)) for axis in getattr(source, "axes", ())]
        if values.ndim == 2 and len(values) == values.shape[1]:
            nodes, values = len(values), matrix_edges(values)
        else:
            nodes = 0
    except Exception as error:  # Each format's library has its own exceptions.
        raise InputError(f"{name}: {describe_failure(error)}.") from None
    if len(stray := values[~np.isin(values, (-1, 0, 1))]):
        raise InputError(
            f"{name} holds {stray[0]:g}, but a mask holds only 0, 1 and, for negative edges, -1."
        )
    if nodes:
        ours = list(node_table(cohort)["label"])
        for theirs in filter(None, [*labels, list(map(str, range(nodes)))]):
            check_labels(theirs, ours, name)
        return values
    labelled = isinstance(source, xr.DataArray) and source.dims == ("edge",) and "edge" in source.coords
    positions = (source if labelled else cohort)["edge"].values
    if values.shape != positions.shape or positions.max() >= all_edges(cohort):
        raise InputError(
            f"{name} has shape {values.shape}, but the cohort has {cohort.sizes['node']} nodes and "
            f"{cohort.sizes['edge']:,} edges. Give a square mask, or one value for each edge."
        )
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".mat":
        raise InputError(
            f"{name} holds a vector, and tools order edges differently: {EDGE_ORDER_ADVICE}. "
            "Save the mask as a square matrix."
        )
    signs = np.zeros(all_edges(cohort))
    signs[positions] = values
    return signs


def check_labels(theirs: list[str], ours: list[str], source: str) -> None:
    advice = "Use the same atlas and node order for both."
    if len(theirs) != len(ours):
        raise InputError(f"{source} has {len(theirs)} nodes, but the cohort has {len(ours)}. {advice}")
    first, second = ([label_key(str(label)) for label in labels] for labels in (theirs, ours))
    is_reordered = sorted(first) == sorted(second)
    are_names = counting_prefix(first) is None and counting_prefix(second) is None
    if first != second and (is_reordered or are_names):
        node = next(node for node in range(len(first)) if first[node] != second[node])
        raise InputError(
            f"{source} has {'its nodes in another order' if is_reordered else 'other nodes'}: node "
            f"{node + 1} is {theirs[node]!r} there, but {ours[node]!r} in the cohort. {advice}"
        )


def all_edges(cohort: xr.Dataset) -> int:
    return cohort.sizes["node"] * (cohort.sizes["node"] - 1) // 2
