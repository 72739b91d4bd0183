"""Processes that share Numba's cache take turns at it: the first compiles a kernel, and the rest load it."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

import hpccpm


def cache_folder(last_resort: Path) -> Path:
    """The first folder that can be written, in the order in which Numba looks for one."""
    from numba.misc.appdirs import AppDirs

    chosen = os.environ.get("NUMBA_CACHE_DIR")
    beside_source = Path(hpccpm.__file__).parent / "kernels" / "__pycache__"
    users = Path(AppDirs(appname="numba", appauthor=False).user_cache_dir)
    for folder in (*([Path(chosen)] if chosen else []), beside_source, users):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    last_resort.mkdir(parents=True, exist_ok=True)
    return last_resort


def take_turns_compiling(last_resort: Path) -> None:
    """Call before the kernels are imported."""
    from numba.core import config

    folder = cache_folder(last_resort)
    if folder == last_resort:
        os.environ["NUMBA_CACHE_DIR"] = str(folder)
        config.reload_config()
    _lock_while_compiling(folder)


@cache
def _lock_while_compiling(folder: Path) -> None:
    from numba.core import event

    lock = FileLock(folder / "compiling.lock", mode=0o666)

    class Turns(event.Listener):
        """Numba holds its compiler lock from looking in the cache until it has saved what it compiled."""

        def on_start(self, _: Any) -> None:
            lock.acquire()

        def on_end(self, _: Any) -> None:
            lock.release()

    event.register("numba:compiler_lock", Turns())
