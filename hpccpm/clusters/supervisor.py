"""Keeping workers alive, and saying why when they are not."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from hpccpm.clusters.pools import Pool, Report
from hpccpm.clusters.slurm import ENDED, SlurmError
from hpccpm.clusters.workspace import log_tail
from hpccpm.engine.progress import Progress
from hpccpm.errors import InputError

ATTEMPTS = 3
LONGEST_PAUSE = 30.0
"""Seconds between questions to SLURM while nothing changes."""
SECONDS_TO_EXIT = 20.0
"""How long a job may stay after its worker has left the scheduler."""
SECONDS_WITHOUT_SLURM = 600.0
NEVER_STARTS = re.compile(
    r"Partition(Time|Node)Limit|BadConstraints|Invalid(Account|QOS)|(QOS|Assoc)Max\w*PerJob|DependencyNever"
)
NOT_ITS_FAULT = {"CANCELLED", "PREEMPTED"}


class Supervisor:
    """Replaces workers from a thread. As an engine observer, it raises there when it has to give up."""

    def __init__(self, pool: Pool, connected: Callable[[], set[str]], say: Callable[[str], None]) -> None:
        self.pool, self.connected, self.say = pool, connected, say
        self.names = (f"worker{number}" for number in count(1))
        self.alive: list[str] = []
        self.last_seen: dict[str, float] = {}
        self.failed_starts = 0
        """Workers that never connected, since one last did."""
        self.fruitless = 0
        """Workers that ended, since a block last finished."""
        self.refusals = 0
        self.start_after = 0.0
        self.working = False
        self.last_said = ""
        self.failure: Exception | None = None
        self.stopping = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, name="hpccpm-supervisor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.stopping.set()
            thread.join()

    @contextmanager
    def __call__(self, progress: Progress) -> Iterator[Callable[[], None]]:
        blocks_done = 0

        def update() -> None:
            nonlocal blocks_done
            if progress.blocks_done > blocks_done:
                blocks_done, self.fruitless = progress.blocks_done, 0
            if self.failure:
                raise self.failure

        self.working = True
        try:
            yield update
        finally:
            self.working = False

    def _watch(self) -> None:
        """Ask the scheduler often, and SLURM less and less often while nothing changes."""
        before: object = None
        pause, due, answered = 1.0, 0.0, time.monotonic()
        try:
            while not self.stopping.is_set():
                connected, now = self.connected(), time.monotonic()
                if connected - self.last_seen.keys():
                    self.failed_starts = 0
                self.last_seen |= dict.fromkeys(connected, now)
                if before != (before := (connected, tuple(self.alive))):
                    pause, due = 1.0, min(due, now + 1)
                if now >= due:
                    try:
                        self.review(connected)
                        answered = now
                    except SlurmError as error:
                        if not connected and now - answered > SECONDS_WITHOUT_SLURM:
                            raise
                        self._say_once(f"{error} Trying again.")
                    due, pause = time.monotonic() + pause, min(LONGEST_PAUSE, pause * 1.3)
                self.stopping.wait(0.25)
        except Exception as error:
            self.failure = error

    def review(self, connected: set[str]) -> None:
        reports = self.pool.poll(self.alive)
        for name, report in reports.items():
            if report.state in ENDED:
                self._bury(name, report, connected)
            elif NEVER_STARTS.search(report.reason):
                raise InputError(
                    f"SLURM will never start the worker jobs: {report.reason}. "
                    "Change the queue, account, walltime, cores or memory in the cluster file."
                )
            elif time.monotonic() - self.last_seen.get(name, time.monotonic()) > SECONDS_TO_EXIT:
                self.pool.stop(name)
        self._fill(connected)
        pending = Counter(report.reason for report in reports.values() if report.state == "PENDING")
        reasons = ", ".join(
            f"{number} for {reason}" for reason, number in pending.items() if reason != "None"
        )
        line = f"Workers: {len(connected)} of {self.pool.size} connected."
        self._say_once(f"{line} Waiting in the queue: {reasons}." if reasons else line)

    def _bury(self, name: str, report: Report, connected: set[str]) -> None:
        self.alive.remove(name)
        self.say(f"A worker ended ({report.state}); its log is {self.pool.log(name)}.")
        if report.state in NOT_ITS_FAULT:
            return
        if name in self.last_seen:
            self.fruitless += self.working
            if self.fruitless >= ATTEMPTS * self.pool.size:
                raise InputError(
                    f"Workers keep ending before they finish a block (the last one: {report.state}). Raise "
                    f"`memory` or `walltime`, or lower `block_size`. {log_tail(self.pool.log(name))}"
                )
            return
        self.failed_starts += 1
        if connected:
            # A broken node is the first to be free again, so do not feed it jobs.
            self.start_after = time.monotonic() + min(300, 2**self.failed_starts)
        elif self.failed_starts >= max(ATTEMPTS, self.pool.size):
            raise InputError(
                f"Workers end before they reach the driver (the last one: {report.state}). Check "
                f"`job_script_prologue` and `interface` in the cluster file. {log_tail(self.pool.log(name))}"
            )

    def _fill(self, connected: set[str]) -> None:
        if connected and time.monotonic() < self.start_after:
            return
        while len(self.alive) < self.pool.size and not self.stopping.is_set():
            name = next(self.names)
            try:
                self.pool.start(name)
            except SlurmError as error:
                self.refusals += not self.alive
                if self.refusals >= 2 * ATTEMPTS:
                    raise InputError(
                        f"No worker job can be submitted. {error} "
                        "If this site forbids submitting from inside a job, use `kind: allocation`."
                    ) from None
                raise
            self.alive.append(name)
            self.refusals = 0

    def _say_once(self, line: str) -> None:
        if line != self.last_said:
            self.last_said = line
            self.say(line)
