"""Reading a store's connectivity through one small buffer.

Zarr's own reader holds ten chunks at a time in fresh memory, which doubles the time to load a cohort.
"""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from hpccpm.errors import InputError


def is_plain(metadata: dict[str, Any]) -> bool:
    """Whether a Zarr array is as `save_cohort` writes `fc`: raw little-endian float32 in flat files."""
    return (
        metadata.get("data_type") == "float32"
        and metadata["codecs"] == [{"name": "bytes", "configuration": {"endian": "little"}}]
        and metadata["chunk_key_encoding"] == {"name": "default", "configuration": {"separator": "."}}
    )


def lazy_variable(array: BackendArray) -> xr.Variable:
    """An (observation, edge) variable that reads what is asked for, and keeps the whole once it is loaded."""
    lazy: Any = indexing.LazilyIndexedArray(array)
    return xr.Variable(("observation", "edge"), indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy)))


def _pieces(wanted: np.ndarray, size: int) -> list[tuple[int, slice, slice | np.ndarray]]:
    """For sorted positions: each chunk's number, its place in the result, and its positions in the chunk."""
    pieces, start = [], 0
    for number, count in zip(*np.unique(wanted // size, return_counts=True), strict=True):
        inside = wanted[start : start + count] % size
        is_run = (np.diff(inside) == 1).all()
        pieces.append(
            (number, slice(start, start + count), slice(inside[0], inside[-1] + 1) if is_run else inside)
        )
        start += count
    return pieces


class ChunkReader(BackendArray):
    def __init__(self, folder: Path, shape: tuple[int, ...], chunk: tuple[int, int]) -> None:
        self.folder, self.shape, self.chunk, self.dtype = folder, shape, chunk, np.dtype("<f4")
        self.written = self._written()

    def _written(self) -> int:
        return (self.folder / "zarr.json").stat().st_mtime_ns

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, Any]) -> np.ndarray:
        wanted = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        values = np.empty([each.size for each in wanted], self.dtype)
        buffer = np.empty(self.chunk, self.dtype)
        pieces = (_pieces(each.ravel(), size) for each, size in zip(wanted, self.chunk, strict=True))
        for (row, to_rows, rows), (column, to_edges, edges) in product(*pieces):
            with (self.folder / f"c.{row}.{column}").open("rb") as file:
                size = file.readinto(buffer.data)
            if size != buffer.nbytes or self._written() != self.written:
                raise InputError(f"{self.folder.parent} has changed since it was opened. Open it again.")
            values[to_rows, to_edges] = buffer[rows][:, edges]
        return values.reshape(wanted[0].shape + wanted[1].shape)
