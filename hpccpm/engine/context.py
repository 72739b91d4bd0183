"""How work is carried out. Nothing here changes a result, so none of it is an analysis's setting."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpccpm.engine.progress import Observer, ProgressBar


@dataclass(frozen=True)
class Execution:
    checkpoints: Path | str | None = None
    """A folder, visible to every worker, in which finished blocks are saved and found again."""
    staging: Path | str | None = None
    """A folder, visible to every worker, from which they load the data. Otherwise it is scattered."""
    block_size: int | None = None
    """Units per task, in place of the engine's choice."""
    cores: int | None = None
    """Cores to plan for, where workers are still to arrive."""
    observers: tuple[Observer, ...] = (ProgressBar(),)


_current: ContextVar[Execution] = ContextVar("execution")


def current_execution() -> Execution:
    return _current.get(Execution())


@contextmanager
def execution(**changes: Any) -> Iterator[None]:
    """Change how analyses are carried out inside a `with` block. The keywords are `Execution`'s fields.

    For example, `with hpccpm.execution(checkpoints="blocks"):` lets an interrupted script resume.
    """
    token = _current.set(replace(current_execution(), **changes))
    try:
        yield
    finally:
        _current.reset(token)
