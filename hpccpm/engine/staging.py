"""Data in a folder that workers read. Arrays lie in one flat file, which can be read or mapped."""

import pickle
import threading
from pathlib import Path
from typing import Any

import numpy as np

ALIGNMENT = 64

_loading = threading.Lock()
_loaded: dict[Path, Any] = {}


def stage(data: Any, folder: Path) -> None:
    buffers: list[pickle.PickleBuffer] = []
    structure = pickle.dumps(data, protocol=5, buffer_callback=buffers.append)
    places = []
    with (folder / "arrays").open("wb") as file:
        for buffer in buffers:
            start = file.tell()
            places.append(slice(start, start + file.write(buffer.raw())))
            file.write(bytes(-file.tell() % ALIGNMENT))
    (folder / "structure").write_bytes(pickle.dumps((structure, places)))


def load(folder: Path, memory: float) -> Any:
    """The data, kept for the next task. If over half of `memory`, it stays on disk and is read as used."""
    with _loading:
        if folder not in _loaded:
            _loaded.clear()
            structure, places = pickle.loads((folder / "structure").read_bytes())
            path = folder / "arrays"
            fits = path.stat().st_size <= memory / 2
            arrays = np.fromfile(path, np.uint8) if fits else np.memmap(path, np.uint8, mode="c")
            _loaded[folder] = pickle.loads(structure, buffers=[arrays[place].data for place in places])
        return _loaded[folder]
