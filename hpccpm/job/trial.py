"""Estimating a job's cost by running the first blocks of each piece of its work on one thread."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import xarray as xr
from dask.utils import format_bytes, format_time, parse_bytes

from hpccpm.clusters.config import Batch, Cluster, Slurm
from hpccpm.cohort.store import check_destination
from hpccpm.engine.context import execution
from hpccpm.engine.progress import Progress
from hpccpm.job.definition import INGEST, Step
from hpccpm.job.inputs import Inputs

SECONDS_PER_WORK = 1.5
SECONDS_TO_GET_FURTHER = 10.0
"""Work that comes before the null is finished if it takes no longer, so that the null is measured too."""
SMALL_JOB_CORE_SECONDS = 600.0


class Enough(BaseException):
    """Ends an analysis that is only being checked or timed."""


def rehearse(step: Step, inputs: Inputs, overwrite: bool, **changes: Any) -> xr.Dataset:
    """Call the step's function so that it saves nothing, however far it gets."""
    if step.analysis != INGEST:
        return inputs.call(step, **changes)
    check_destination(step.store, overwrite or step.keys["append"])
    with tempfile.TemporaryDirectory() as folder:
        return inputs.call(step, output=Path(folder) / "cohort.zarr", append=False)


@dataclass
class Trial:
    config: Cluster
    thorough: bool
    """Otherwise timing ends once the job is known not to be small."""
    core_seconds: dict[str, float] = field(default_factory=dict)
    unmeasured: list[str] = field(default_factory=list)
    held: int = 0
    """Bytes in use between blocks: the program and the data."""
    per_thread: int = 0
    driver: int = 0

    @property
    def total(self) -> float:
        return sum(self.core_seconds.values())

    def run(self, steps: list[Step], inputs: Inputs, overwrite: bool) -> "Trial":
        missing = {step.name for step in steps}
        for step in steps:
            wanted = any(step.name in later.needs for later in steps)
            if step.needs & missing:
                self.unmeasured.append(f"step {step.name}")
                continue
            with step.located():
                self._try(step, inputs, overwrite)
                cut_short = step.name not in inputs.unsaved and step.keys.get("permutations")
                if cut_short and (wanted or not self._known_large):
                    self._try_without_null(step, inputs, overwrite)
            missing -= inputs.unsaved.keys()
        return self

    @property
    def _known_large(self) -> bool:
        return not self.thorough and self.total > SMALL_JOB_CORE_SECONDS

    def _try_without_null(self, step: Step, inputs: Inputs, overwrite: bool) -> None:
        """Reach the work that follows the permutations, and a result for later steps to use."""
        rest = Trial(self.config, self.thorough)
        rest._try(step, inputs, overwrite, permutations=0)
        self.core_seconds = self.core_seconds | rest.core_seconds | self.core_seconds
        self.unmeasured = list(dict.fromkeys(self.unmeasured + rest.unmeasured))

    def _try(self, step: Step, inputs: Inputs, overwrite: bool, **changes: Any) -> None:
        observers = (lambda progress: self._time(step, progress),)
        with (
            execution(cores=1, checkpoints=None, observers=observers),
            self._peak() as peak,
            suppress(Enough),
        ):
            inputs.unsaved[step.name] = rehearse(step, inputs, overwrite, **changes)
        self.driver = max(self.driver, peak[0])

    @contextmanager
    def _time(self, step: Step, progress: Progress) -> Iterator[Callable[[], None]]:
        work = progress.work
        label = f"{work.count:,} {work.name}" + (f" of step {step.name}" if step.name else "")
        if self._known_large or not progress.blocks:
            self.unmeasured.append(label)
            raise Enough
        before = _memory()
        earlier = self.core_seconds.get(label, 0.0)

        with _stopwatch() as elapsed, self._peak() as peak:

            def update() -> None:
                if not progress.computed:
                    return
                spent = elapsed()
                projected = spent * (work.count - progress.resumed) / progress.computed
                self.core_seconds[label] = earlier + projected
                self.held, self.per_thread = max(self.held, before), max(self.per_thread, peak[0] - before)
                patience = SECONDS_PER_WORK if work.headline else SECONDS_TO_GET_FURTHER
                # One block of an ingest can take minutes, and later steps cannot use a rehearsal's cohort.
                if step.analysis == INGEST or (spent > SECONDS_PER_WORK and projected - spent > patience):
                    if not work.headline and step.analysis != INGEST:
                        self.unmeasured.append(f"whatever follows the {label}")
                    raise Enough

            yield update

    @contextmanager
    def _peak(self) -> Iterator[list[int]]:
        peak, done = [_memory()], threading.Event()

        def sample() -> None:
            while not done.wait(0.02):
                peak[0] = max(peak[0], _memory())

        threading.Thread(target=sample, daemon=True).start()
        try:
            yield peak
        finally:
            done.set()

    @property
    def worker_memory(self) -> int:
        return self.held + self.config.cores * self.per_thread

    def estimate(self) -> list[str]:
        cores = self.config.workers * self.config.cores
        return [
            "Estimates for the whole job, from a short trial on this machine:",
            *(
                f"  {label}: {format_time(seconds)} on one core"
                for label, seconds in self.core_seconds.items()
            ),
            *(f"  not measured: {what}" for what in self.unmeasured),
            f"  Core-hours: {'at least' if self.unmeasured else 'about'} {self.total / 3600:,.3g}, "
            f"or {format_time(self.total / cores)} on {cores} cores once they have started",
            f"  Memory: about {format_bytes(self.worker_memory)} for each worker of {self.config.cores} "
            f"cores, and {format_bytes(self.driver)} for the driver",
        ]

    def advice(self) -> list[str]:
        if not isinstance(self.config, Batch):
            return []
        lines = []
        if self.total < SMALL_JOB_CORE_SECONDS and not self.unmeasured:
            lines.append(
                f"This job is too small to gain from a cluster: about {format_time(self.total)} on one core. "
                "`hpccpm run` would probably finish it sooner."
            )
        driver = self.config.driver.memory if isinstance(self.config, Slurm) else None
        for role, needed, asked in (
            ("Each worker", self.worker_memory, self.config.memory),
            ("The driver", self.driver, driver or self.config.memory),
        ):
            if needed > parse_bytes(asked):
                lines.append(f"{role} may need {format_bytes(needed)}, more than its `memory` of {asked}.")
        return lines


def _memory() -> int:
    return psutil.Process().memory_info().rss


@contextmanager
def _stopwatch() -> Iterator[Callable[[], float]]:
    """CPU seconds, since login nodes are busy, without the compiling that a long run pays for only once."""
    from numba.core import event

    class Stopwatch(event.Listener):
        started, depth = time.process_time(), 0

        def on_start(self, _: Any) -> None:
            self.started -= 0 if self.depth else time.process_time()
            self.depth += 1

        def on_end(self, _: Any) -> None:
            self.depth -= 1
            self.started += 0 if self.depth else time.process_time()

    with event.install_listener("numba:compiler_lock", Stopwatch()) as stopwatch:
        yield lambda: time.process_time() - stopwatch.started
