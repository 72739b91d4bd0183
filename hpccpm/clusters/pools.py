"""The two ways of starting workers on SLURM: a job each, or a step each inside one allocation."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hpccpm.clusters import slurm
from hpccpm.clusters.config import Allocation, Batch
from hpccpm.clusters.scripts import worker_script
from hpccpm.clusters.workspace import Workspace
from hpccpm.errors import InputError


@dataclass(frozen=True)
class Report:
    state: str
    reason: str = ""


class Pool(Protocol):
    size: int

    def start(self, name: str) -> None: ...
    def stop(self, name: str) -> None: ...
    def log(self, name: str) -> Path: ...
    def poll(self, names: list[str]) -> dict[str, Report]: ...


class Jobs:
    def __init__(self, config: Batch, workspace: Workspace, scheduler: str) -> None:
        self.config, self.workspace, self.scheduler = config, workspace, scheduler
        self.size = config.workers
        self.ids: dict[str, str] = {}

    def start(self, name: str) -> None:
        script = worker_script(self.config, self.workspace, self.scheduler, name)
        self.ids[name] = slurm.submit(script, self.workspace.names.worker)

    def stop(self, name: str) -> None:
        slurm.command("scancel", "--quiet", self.ids[name])

    def log(self, name: str) -> Path:
        return self.workspace.log("worker", self.ids[name])

    def poll(self, names: list[str]) -> dict[str, Report]:
        listed = {job.id: Report(job.state, job.reason) for job in slurm.jobs(self.workspace.names.worker)}
        return {name: listed.get(self.ids[name], Report("COMPLETED")) for name in names}


class Steps:
    """One worker on each node. The driver shares the first node, so no task is spent on it."""

    def __init__(self, config: Batch, workspace: Workspace, scheduler: str) -> None:
        self.config, self.workspace, self.scheduler = config, workspace, scheduler
        self.nodes = allocated_nodes()
        self.size = len(self.nodes)
        self.steps: dict[str, tuple[str, subprocess.Popen[bytes]]] = {}

    def start(self, name: str) -> None:
        busy = {node for node, step in self.steps.values() if step.poll() is None}
        node = next(node for node in self.nodes if node not in busy)
        script = self.workspace.transient / f"{name}.sh"
        script.write_text(worker_script(self.config, self.workspace, self.scheduler, name))
        interpreter = self.config.shebang.removeprefix("#!").split()
        place = ["--overlap", "--nodes=1", "--ntasks=1", f"--nodelist={node}", "--export=ALL"]
        words = ["srun", *place, f"--cpus-per-task={self.config.cores}", *interpreter, str(script)]
        with self.log(name).open("ab") as log:
            step = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.steps[name] = node, step

    def stop(self, name: str) -> None:
        self.steps[name][1].terminate()

    def log(self, name: str) -> Path:
        return self.workspace.log("worker", f"{os.environ['SLURM_JOB_ID']}-{name}")

    def poll(self, names: list[str]) -> dict[str, Report]:
        codes = {name: self.steps[name][1].poll() for name in names}
        states = {None: "RUNNING", 0: "COMPLETED"}
        return {name: Report(states.get(code, "FAILED")) for name, code in codes.items()}

    def close(self) -> None:
        for name in self.steps:
            self.stop(name)
        for _, step in self.steps.values():
            with suppress(subprocess.TimeoutExpired):
                step.wait(10)


def allocated_nodes() -> list[str]:
    if "SLURM_JOB_NODELIST" not in os.environ:
        raise InputError(
            "`kind: allocation` runs inside a SLURM allocation. Use `hpccpm submit`, or run under `salloc`."
        )
    return slurm.command("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()


def check_workers(config: Batch, workspace: Workspace) -> None:
    """Refuse at once what would otherwise leave the driver waiting for workers."""
    if isinstance(config, Allocation):
        allocated_nodes()
    else:
        slurm.check_request(worker_script(config, workspace), "worker jobs")


@contextmanager
def open_pool(config: Batch, workspace: Workspace, scheduler: str) -> Iterator[Pool]:
    if isinstance(config, Allocation):
        steps = Steps(config, workspace, scheduler)
        try:
            yield steps
        finally:
            steps.close()
    else:
        slurm.cancel_all(workspace.names.worker, patience=0)
        with slurm.cancelling_afterwards(workspace.names.worker):
            yield Jobs(config, workspace, scheduler)
