"""Getting an analysis's data to the workers once, outside the task graph."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpccpm.engine import staging
from hpccpm.engine.context import current_execution
from hpccpm.engine.tokens import content_token

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Parcel:
    """Data as a task receives it: at hand, or staged in a folder that outlives any worker.

    The wrapper also keeps Dask from searching the data for tasks.
    """

    data: Any = None
    path: Path | None = None

    def open(self) -> Any:
        if self.path is None:
            return self.data
        from distributed import get_worker

        return staging.load(self.path, get_worker().memory_manager.memory_limit or float("inf"))


class Shared:
    """Data that several pieces of work can use while it is sent, and fingerprinted, once."""

    def __init__(self, data: Any, cleanup: ExitStack) -> None:
        self.data = data
        self._cleanup = cleanup
        self._sent: Any = None

    @cached_property
    def token(self) -> str:
        return content_token(self.data)

    def send(self, client: "Client") -> Any:
        """A parcel, or the future of one, that the client's workers can open."""
        if self._sent is None:
            folder = current_execution().staging
            self._sent = self._scatter(client) if folder is None else self._stage(Path(folder))
        return self._sent

    def _scatter(self, client: "Client") -> Any:
        client.wait_for_workers(1)
        return client.scatter([Parcel(self.data)], broadcast=True, hash=False)[0]

    def _stage(self, parent: Path) -> Parcel:
        parent.mkdir(parents=True, exist_ok=True)
        # The folder is private: whoever could write this file could run code on the workers.
        folder = tempfile.TemporaryDirectory(
            dir=parent.absolute(), prefix="data-", ignore_cleanup_errors=True
        )
        path = Path(self._cleanup.enter_context(folder))
        staging.stage(self.data, path)
        return Parcel(path=path)


@contextmanager
def share(data: Any) -> Iterator[Shared]:
    """Make `data` available to `run`, and take it off the workers and the disk afterwards."""
    if isinstance(data, Shared):
        yield data
        return
    with ExitStack() as cleanup:
        yield Shared(data, cleanup)
