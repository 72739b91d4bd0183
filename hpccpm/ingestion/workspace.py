"""Edges on their way to the store. They wait on disk, so that memory stays flat and a killed ingest resumes.

Work is filed under each scan's own signature, not its place in a list as the engine's checkpoints are, so
that repairing, adding or leaving out one file costs none of the others.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

import hpccpm
from hpccpm import engine
from hpccpm.cohort.atlases import Atlas
from hpccpm.cohort.chunks import lazy_variable
from hpccpm.cohort.schema import tiles
from hpccpm.engine.context import execution
from hpccpm.errors import InputError
from hpccpm.files import atomic_file
from hpccpm.ingestion.discovery import is_image
from hpccpm.ingestion.nodes import NodeSet
from hpccpm.ingestion.options import Options
from hpccpm.ingestion.reading import Row, read_scan
from hpccpm.ingestion.scans import Scan

_FILES_PER_BLOCK = 32
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class _Batch:
    folder: Path
    scans: list[tuple[str, Scan]]
    options: Options
    atlas: Atlas | None


def _read_block(batch: _Batch, units: range) -> engine.Arrays:
    """Write one file: float32 edges end to end, then a JSON index, then the index's length."""
    path = batch.folder / f"{uuid4().hex}.block"
    node_sets: dict[NodeSet | None, int] = {}
    index: dict[str, list[dict[str, object]]] = {}
    with atomic_file(path) as file:
        for key, scan in batch.scans[units.start : units.stop]:
            for row, edges in read_scan(scan, batch.options, batch.atlas):
                number = node_sets.setdefault(row.nodes, len(node_sets))
                index.setdefault(key, []).append(vars(row) | {"nodes": number, "location": file.tell()})
                if edges is not None:
                    file.write(np.ascontiguousarray(edges, "<f4").data)
        content = json.dumps(
            {"nodes": [nodes and vars(nodes) for nodes in node_sets], "rows": index}
        ).encode()
        file.write(content + len(content).to_bytes(_LENGTH_BYTES))
    return {"blocks": np.array([path.name])}


class Workspace:
    def __init__(self, store: Path) -> None:
        self.folder = store.absolute().with_name(f"{store.name}.work")
        self._node_sets: dict[NodeSet, NodeSet] = {}

    def read(
        self, scans: Sequence[Scan], options: Options, atlas: Atlas | None
    ) -> tuple[list[list[Row]], int]:
        """Each scan's rows, and how many scans an earlier run had already read."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.folder} cannot be written: {error.strerror}.") from None
        settings = options.changed("file layout", "connectivity", "denoising", "files beside a run")
        # Saying what a matrix's values are changes nothing until they are assembled.
        settings.pop("values", None)
        common = [hpccpm.__version__, settings, atlas and atlas.digest]
        keys = [hashlib.sha256(json.dumps([common, scan.signature()]).encode()).hexdigest() for scan in scans]
        done: dict[str, list[Row]] = {}
        for path in self.folder.glob("*.block"):
            with suppress(ValueError, OSError):
                done |= {
                    key: rows
                    for key, rows in self._index(path).items()
                    if not any(row.problem for row in rows)
                }
        waiting = [(key, scan) for key, scan in zip(keys, scans, strict=True) if key not in done]
        if waiting:
            size = 1 if is_image(scans[0].path) or scans[0].is_stack else _FILES_PER_BLOCK
            work = engine.Work("files", len(waiting), _read_block, size)
            with execution(checkpoints=None):
                written = engine.run(work, _Batch(self.folder, waiting, options, atlas))
            for name in written["blocks"]:
                done |= self._index(self.folder / name)
        return [done[key] for key in keys], len(scans) - len(waiting)

    def _index(self, path: Path) -> dict[str, list[Row]]:
        with path.open("rb") as file:
            end = file.seek(-_LENGTH_BYTES, os.SEEK_END)
            length = int.from_bytes(file.read())
            file.seek(end - length)
            index = json.loads(file.read(length))
        sets = [
            each and NodeSet(**each | {"labels": each["labels"] and tuple(each["labels"])})
            for each in index["nodes"]
        ]
        sets = [each and self._node_sets.setdefault(each, each) for each in sets]
        return {
            key: [
                Row(**row | {"nodes": sets[row["nodes"]], "location": (path, row["location"])})
                for row in rows
            ]
            for key, rows in index["rows"].items()
        }

    def remove(self) -> None:
        """Delete what ingest wrote, and the folder if that is all there was."""
        for pattern in "*.block", ".*.block.*.partial":
            for path in self.folder.glob(pattern):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()


def load_edges(row: Row) -> np.ndarray:
    assert row.nodes is not None
    path, offset = row.location
    return np.fromfile(path, "<f4", row.nodes.count * (row.nodes.count - 1) // 2, offset=offset)


class RowFile(BackendArray):
    """A float32 (observation, edge) array that is written by rows and read by tiles.

    A memory map would be shorter, but its pages would count against a batch job's memory.
    """

    def __init__(self, file: IO[bytes], edges: int) -> None:
        self.file, self.shape, self.dtype = file, (0, edges), np.dtype(np.float32)

    def _seek(self, row: int, edge: int) -> IO[bytes]:
        self.file.seek(self.dtype.itemsize * (row * self.shape[1] + edge))
        return self.file

    def start_with(self, fc: xr.Variable) -> None:
        for rows, edges in tiles(fc.shape):
            for row, values in enumerate(fc[rows, edges].values, rows.start):
                self._seek(row, edges.start).write(np.ascontiguousarray(values, self.dtype).data)
        self.shape = (fc.shape[0], self.shape[1])

    def append(self, edges: np.ndarray) -> None:
        self._seek(self.shape[0], 0).write(np.ascontiguousarray(edges, self.dtype).data)
        self.shape = (self.shape[0] + 1, self.shape[1])

    def _read(self, tile: tuple[slice, slice]) -> np.ndarray:
        rows, edges = (range(*part.indices(size)) for part, size in zip(tile, self.shape, strict=True))
        size = self.dtype.itemsize * len(edges)
        content = b"".join(self._seek(row, edges.start).read(size) for row in rows)
        return np.frombuffer(content, self.dtype).reshape(len(rows), len(edges))

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def variable(self) -> xr.Variable:
        return lazy_variable(self)
