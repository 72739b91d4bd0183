"""Telling the user, and whoever else watches, how far a piece of work has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from rich import progress as bars
from rich.console import Console

from hpccpm.engine.work import Work


@dataclass
class Progress:
    work: Work
    checkpoints: Path | None
    resumed: int
    """Units that an earlier run had finished."""
    blocks: int
    """Blocks that this run has to compute."""
    computed: int = 0
    blocks_done: int = 0
    started: float = field(default_factory=time.monotonic)
    latest: float = 0.0

    def finish(self, block: range) -> None:
        self.computed += len(block)
        self.blocks_done += 1
        self.latest = time.monotonic()

    @property
    def done(self) -> int:
        return self.resumed + self.computed

    @property
    def seconds_left(self) -> float | None:
        if not self.computed:
            return None
        expected = (self.latest - self.started) * (self.work.count - self.done) / self.computed
        return max(0.0, expected - (time.monotonic() - self.latest))


Observer = Callable[[Progress], AbstractContextManager[Callable[[], None]]]
"""Entered as a piece of work starts. What it yields is called as the work goes on, and may raise."""


@dataclass(frozen=True)
class ProgressBar:
    """A bar with the time remaining, on terminals and in notebooks."""

    @contextmanager
    def __call__(self, progress: Progress) -> Iterator[Callable[[], None]]:
        console = Console(stderr=True)
        columns = ("{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), "{task.fields[left]}")
        hidden = not (console.is_terminal or console.is_jupyter)
        with bars.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
            task = bar.add_task(
                progress.work.name, total=progress.work.count, completed=progress.done, left=""
            )

            def update() -> None:
                seconds = progress.seconds_left
                left = "" if seconds is None else f"{timedelta(seconds=round(seconds))} left"
                bar.update(task, completed=progress.done, left=left)

            yield update
