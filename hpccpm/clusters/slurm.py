"""SLURM's commands. `sacct` is not among them, since it fails where there is no accounting database."""

import hashlib
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hpccpm.errors import InputError

ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
# What a job inherits from the job that submits it, and takes for its own request.
_INHERITED = ("SLURM_MEM_", "SLURM_CPU", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TRES_", "SLURM_EXPORT_ENV")


class SlurmError(InputError):
    """SLURM refused a request, or did not answer."""


@dataclass(frozen=True)
class QueuedJob:
    id: str
    name: str
    state: str
    nodes: str
    reason: str

    @property
    def alive(self) -> bool:
        return self.state not in ENDED


@dataclass(frozen=True)
class JobNames:
    """A run's jobs are found by name, so none is missed, whenever their driver dies."""

    driver: str
    worker: str

    @classmethod
    def of(cls, folder: Path) -> "JobNames":
        digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:10]
        return cls(f"hpccpm-{digest}", f"hpccpm-{digest}-worker")


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_INHERITED)}


def command(*words: str, script: str = "") -> str:
    if shutil.which(words[0]) is None:
        raise SlurmError(f"{words[0]} was not found. Run this on a login node of a SLURM cluster.")
    # Users' defaults for squeue and scancel would hide some of the run's jobs.
    env = {name: text for name, text in environment().items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(words, input=script, capture_output=True, text=True, env=env, timeout=120)
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{words[0]} gave no answer in two minutes.") from None
    if done.returncode:
        raise SlurmError(f"{words[0]} said: {' '.join((done.stderr or done.stdout).split()).rstrip('.')}.")
    return done.stdout


def submit(script: str, name: str) -> str:
    """Queue a batch script, and return the job's ID."""
    answer = command("sbatch", "--parsable", f"--job-name={name}", script=script)
    return answer.split()[-1].partition(";")[0]


def check_request(script: str, what: str) -> None:
    try:
        command("sbatch", "--test-only", script=script)
    except SlurmError as error:
        request = " ".join(
            line.removeprefix("#SBATCH ")
            for line in script.splitlines()
            if line.startswith("#SBATCH ") and not line.startswith(("#SBATCH --output", "#SBATCH --job-name"))
        )
        raise SlurmError(
            f"SLURM does not accept the {what} ({request}). {error} Change the queue, account, cores, memory "
            "or walltime in the cluster file; `sinfo -o '%P %c %m %l'` lists what each queue offers."
        ) from None


def jobs(*names: str) -> list[QueuedJob]:
    """This user's jobs of these names, with those that ended in the last few minutes."""
    options = ("--noheader", "--all", "--states=all", "--format=%i|%j|%T|%N|%r")
    lines = command("squeue", *options, f"--user={os.getuid()}", f"--name={','.join(names)}").splitlines()
    return [QueuedJob(*line.split("|", 4)) for line in lines if line.count("|") >= 4]


def _scancel(name: str) -> list[str]:
    return ["scancel", "--quiet", f"--user={os.getuid()}", f"--name={name}"]


def cancel_all(*names: str, patience: float = 60) -> None:
    """Cancel the jobs of these names, and wait for them to leave the queue."""
    deadline, pause = time.monotonic() + patience, 0.2
    while left := [job for job in jobs(*names) if job.alive]:
        for name in {job.name for job in left if job.state != "COMPLETING"}:
            command(*_scancel(name))
        if time.monotonic() > deadline:
            return
        time.sleep(pause := min(5.0, pause * 1.5))


@contextmanager
def cancelling_afterwards(name: str) -> Iterator[None]:
    """Cancel the jobs of this name when the block ends, and also if this process is killed."""
    # The pipe to the watchdog closes however this process ends.
    watchdog = ["sh", "-c", 'trap "" INT TERM HUP USR1; read -r _; exec "$@"', "sh", *_scancel(name)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        watchdog, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ):
        yield
    cancel_all(name, patience=20)
