"""A running job's account of itself, for `hpccpm status` and for its log."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hpccpm.clusters.workspace import Workspace
from hpccpm.engine.progress import Progress
from hpccpm.errors import InputError
from hpccpm.job.claim import cancel_request, read_state, write_state

SECONDS_BETWEEN_WRITES = 1.0
SECONDS_BETWEEN_LOG_LINES = 60.0


class Tracker:
    def __init__(self, workspace: Workspace, uses_slurm: bool) -> None:
        self.workspace = workspace
        self.count_workers: Callable[[], int | None] = lambda: None
        earlier, job_id = read_state(workspace), os.environ.get("SLURM_JOB_ID")
        submitted = job_id is not None and job_id == earlier.get("driver_job")
        self.state: dict[str, Any] = {
            **({key: earlier.get(key) for key in ("driver_job", "idle_restarts")} if submitted else {}),
            "slurm": uses_slurm,
            "host": socket.gethostname(),
            "pid": os.getpid(),
        }

    def note(self, **changes: Any) -> None:
        self.state |= changes
        write_state(self.workspace, self.state)

    @contextmanager
    def tracking(self) -> Iterator[None]:
        self.note(state="running")
        try:
            yield
        except BaseException as error:
            if isinstance(error, Exception):
                cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                ending = {"state": "failed", "error": cause}
            else:
                ending = {"state": "cancelled" if cancel_request(self.workspace).exists() else "stopped"}
            # A full disk must not hide the error that it caused.
            with suppress(OSError):
                self.note(dashboard=None, **ending)
            raise
        self.note(state="finished", dashboard=None)

    @contextmanager
    def __call__(self, progress: Progress) -> Iterator[Callable[[], None]]:
        written, logged = 0.0, time.monotonic()
        name, count = progress.work.name, progress.work.count
        if 0 < progress.resumed < count:
            print(f"Resuming: {progress.resumed:,} of {count:,} {name} are done.", file=sys.stderr)

        if progress.work.headline and progress.checkpoints:
            self.state["checkpoints"] = str(progress.checkpoints)

        def write() -> None:
            if progress.blocks_done:
                self.state["idle_restarts"] = 0
            self.note(
                work=name,
                done=progress.done,
                total=count,
                blocks_done=progress.blocks_done,
                blocks=progress.blocks,
                seconds_left=progress.seconds_left,
                workers=self.count_workers(),
            )

        def update() -> None:
            nonlocal written, logged
            now = time.monotonic()
            if now - written >= SECONDS_BETWEEN_WRITES:
                written = now
                if cancel_request(self.workspace).exists():
                    raise KeyboardInterrupt
                write()
            if now - logged >= SECONDS_BETWEEN_LOG_LINES and not sys.stderr.isatty():
                logged = now
                print(f"{time.strftime('%H:%M')} {progress.done:,} of {count:,} {name}", file=sys.stderr)

        update()
        try:
            yield update
        finally:
            with suppress(OSError):
                write()
