"""Opening the files that hold one array: text, NumPy, MATLAB, parcellated CIFTI and HCP's netmats."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np

from hpccpm.errors import InputError, some, suggestion
from hpccpm.ingestion.text import read_numbers

MAX_VALUES_IN_MEMORY = 2**30
NETMATS = re.compile(r"netmats\d\.txt")
Shape = tuple[int, ...]


class Unsettled(InputError):
    """The file is sound, but only the user can say how to read it."""


@dataclass(frozen=True)
class Stored:
    """An array whose parts are read on request, and what its format says about it."""

    shape: Shape
    read: Callable[[Any], Any]
    rows: list[str] | None = None
    columns: list[str] | None = None
    hashed: bool = False
    is_series: bool = False
    """Known to be time by node."""
    values: str | None = None
    """Known to be matrices of "r", "z" or "z statistic"."""
    tr: float | None = None

    def take(self, index: dict[int, int] | None = None) -> np.ndarray:
        """The part at these positions on these axes, as float64."""
        index = index or {}
        check_size(tuple(size for axis, size in enumerate(self.shape) if axis not in index))
        part = np.asarray(self.read(tuple(index.get(axis, slice(None)) for axis in range(len(self.shape)))))
        if part.dtype.kind not in "biuf":
            raise InputError(f"it holds {part.dtype} values, not real numbers")
        return part.astype(np.float64, copy=False)


def check_size(shape: Shape, limit: int = MAX_VALUES_IN_MEMORY) -> None:
    if prod(map(int, shape)) > limit or min(shape, default=0) < 1:
        claimed = " x ".join(f"{size:,}" for size in shape)
        raise InputError(
            f"its header claims {claimed} values; the limit is {limit:,} and no axis may be empty"
        )


@contextmanager
def open_array(path: Path, variable: str | None = None) -> Iterator[Stored]:
    name = path.name.lower()
    if name.endswith(".npy"):
        # Mapped anew for each part, so that pages already read do not stay in memory.
        yield Stored(_map(path).shape, lambda index: np.array(_map(path)[index]))
    elif name.endswith(".npz"):
        yield _open_npz(path, variable)
    elif name.endswith(".mat"):
        import h5py

        if h5py.is_hdf5(path):
            with h5py.File(path, "r", rdcc_nbytes=2**27) as file:
                yield _open_hdf5(file, variable)
        else:
            yield _open_matlab(path, variable)
    elif name.endswith(".nii"):
        yield _open_cifti(path)
    elif NETMATS.fullmatch(name):
        yield _open_netmats(path)
    else:
        yield _open_text(path)


def _open_text(path: Path) -> Stored:
    text = read_numbers(path)
    is_xcpd = text.columns is not None and re.search(r"_(atlas|seg)-.*_timeseries\.tsv$", path.name)
    is_series = bool(text.hashed or is_xcpd or "node_timeseries" in path.parts)
    read, declared = text.values.__getitem__, _named_values(path.name)
    return Stored(text.values.shape, read, text.rows, text.columns, text.hashed, is_series, declared)


def _named_values(name: str) -> str | None:
    return "r" if re.search(r"_(stat|measure)-pearsoncorrelation_", name) else None


def _map(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except ValueError as error:
        if "mmap length" in str(error):
            raise InputError("its header claims more values than it holds; it may be cut short") from None
        raise


def _choose(shapes: Mapping[str, Shape], variable: str | None) -> str:
    if variable is not None:
        if variable not in shapes:
            raise InputError(f"it has no numeric array {variable!r}. {suggestion(variable, shapes)}")
        return variable
    grids = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    candidates = grids or [name for name, shape in shapes.items() if prod(shape) > 1]
    if not candidates:
        raise InputError("it holds no numeric array outside a struct or cell")
    if len(candidates) > 1:
        found = some(f"{name} {shapes[name]}" for name in candidates)
        raise Unsettled(f"it holds several arrays: {found}. Choose one with --variable")
    return candidates[0]


def _open_npz(path: Path, variable: str | None) -> Stored:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                first = np.lib.format.read_magic(file) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
                shape, _, dtype = header(file)
            if dtype.kind in "biuf":
                shapes[member.removesuffix(".npy")] = shape
    name = _choose(shapes, variable)
    check_size(shapes[name])
    with np.load(path) as arrays:
        return Stored(shapes[name], arrays[name].__getitem__)


def _open_matlab(path: Path, variable: str | None) -> Stored:
    from scipy.io import loadmat, whosmat

    listed = whosmat(path)
    shapes = {name: shape for name, shape, kind in listed if re.match("double|single|u?int|logical", kind)}
    is_conn = {"Z", "names"} <= {name for name, *_ in listed} and variable in (None, "Z")
    name = "Z" if is_conn else _choose(shapes, variable)
    check_size(shapes[name])
    content = loadmat(path, variable_names=[name, *(["names", "names2"] if is_conn else [])])
    stored = Stored(content[name].shape, content[name].__getitem__)
    if not is_conn:
        return stored
    names = (
        [str(np.squeeze(cell)).strip() for cell in content[key].ravel()]
        for key in ("names", "names2")
        if key in content
    )
    return _conn(stored, *names)


def _open_hdf5(file: Any, variable: str | None) -> Stored:
    shapes = {
        name: item.shape[::-1]
        for name, item in file.items()
        if hasattr(item, "dtype") and item.dtype.kind in "biuf" and item.attrs.get("MATLAB_class") != b"char"
    }
    is_conn = "Z" in shapes and "names" in file and variable in (None, "Z")
    dataset = file["Z" if is_conn else _choose(shapes, variable)]
    # MATLAB is column-major, so HDF5 sees the axes reversed.
    stored = Stored(dataset.shape[::-1], lambda index: dataset[index[::-1]].T)
    if not is_conn:
        return stored
    names = (
        ["".join(map(chr, file[cell][()].ravel())) for cell in file[key][()].ravel()]
        for key in ("names", "names2")
        if key in file
    )
    return _conn(stored, *names)


def _conn(stored: Stored, sources: list[str], targets: list[str] | None = None) -> Stored:
    """CONN's targets are its sources and perhaps more, in any order. Keep the square among sources."""
    targets = targets or sources
    if stored.shape[:2] != (len(sources), len(targets)):
        raise InputError(
            f"Z has shape {stored.shape}, but {len(sources)} sources and {len(targets)} targets are named"
        )
    if absent := [name for name in sources if name not in targets]:
        raise InputError(f"its sources {some(absent)} are not among its targets")
    columns = [targets.index(name) for name in sources]
    shape = (len(sources), len(sources), *stored.shape[2:])
    return Stored(shape, lambda index: stored.read(index)[:, columns], sources, sources, values="z")


def _open_cifti(path: Path) -> Stored:
    from nibabel.cifti2 import ParcelsAxis, SeriesAxis

    from hpccpm.ingestion.images import load_image, series_step

    image = load_image(path)
    axes = [image.header.get_axis(axis) for axis in range(image.ndim)]
    if not isinstance(axes[-1], ParcelsAxis) or not isinstance(axes[0], ParcelsAxis | SeriesAxis):
        raise InputError("it is neither a parcellated series nor a parcellated connectivity file")
    labels, read = [str(name) for name in axes[-1].name], image.dataobj.__getitem__
    if isinstance(axes[0], SeriesAxis):
        return Stored(image.shape, read, None, labels, is_series=True, tr=series_step(axes[0]))
    return Stored(
        image.shape, read, [str(name) for name in axes[0].name], labels, values=_named_values(path.name)
    )


def _open_netmats(path: Path) -> Stored:
    starts, offset, width = [], 0, 0
    with path.open("rb") as file:
        for line in file:
            if line.strip():
                starts.append(offset)
                width = width or len(line.split())
            offset += len(line)
    nodes = isqrt(width)
    if not width or nodes**2 != width:
        raise InputError(f"its rows have {width} values, which is not a flattened square matrix")

    def read(index: tuple[int, ...]) -> np.ndarray:
        with path.open("rb") as file:
            file.seek(starts[index[0]])
            values = np.array(file.readline().split(), float)
        if len(values) != width:
            raise InputError(
                f"it has {len(values)} values, but the first row has {width}; it may be cut short"
            )
        return values.reshape(nodes, nodes)

    return Stored((len(starts), nodes, nodes), read, values="z statistic")
