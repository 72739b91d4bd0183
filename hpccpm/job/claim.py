"""One driver at a time in an output folder, and the state file through which it is watched."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hpccpm.clusters import slurm
from hpccpm.clusters.workspace import Workspace, make_private
from hpccpm.errors import InputError
from hpccpm.files import atomic_file


def read_state(workspace: Workspace) -> dict[str, Any]:
    path = workspace.private / "state.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_state(workspace: Workspace, state: dict[str, Any]) -> None:
    with atomic_file(workspace.private / "state.json") as file:
        file.write(json.dumps(state).encode())


def cancel_request(workspace: Workspace) -> Path:
    """A file, because a foreground run may be on another login node, out of a signal's reach."""
    return workspace.private / "cancel"


def _lock(workspace: Workspace) -> FileLock:
    # The system releases this lock when its holder dies, so a dead driver never blocks.
    return FileLock(workspace.private / "lock")


def is_claimed(workspace: Workspace) -> bool:
    if not workspace.private.exists():
        return False
    with suppress(Timeout), _lock(workspace).acquire(blocking=False):
        return False
    return True


def live_jobs(workspace: Workspace) -> list[slurm.QueuedJob]:
    """The folder's jobs in SLURM's queue, if it has ever had any."""
    if not read_state(workspace).get("slurm") or shutil.which("squeue") is None:
        return []
    return [job for job in slurm.jobs(workspace.names.driver, workspace.names.worker) if job.alive]


@contextmanager
def claim(workspace: Workspace, patience: float = 2) -> Iterator[None]:
    """Hold the folder. `patience` outlasts a look by `status`."""
    new_folders = [path for path in (workspace.folder, *workspace.folder.parents) if not path.exists()]
    make_private(workspace.private)
    advice = f"See `hpccpm status {workspace.folder}`, or stop it with `hpccpm cancel`."
    lock = _lock(workspace)
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        state = read_state(workspace)
        holder = f" (process {state['pid']} on {state['host']})" if "pid" in state else ""
        raise InputError(f"Another run{holder} is using {workspace.folder}. {advice}") from None
    try:
        for job in live_jobs(workspace):
            if job.name == workspace.names.driver and job.id != os.environ.get("SLURM_JOB_ID"):
                raise InputError(f"SLURM job {job.id} ({job.state}) is using {workspace.folder}. {advice}")
        cancel_request(workspace).unlink(missing_ok=True)
        yield
    except InputError:
        if new_folders and list(workspace.folder.iterdir()) == [workspace.private]:
            shutil.rmtree(workspace.private, ignore_errors=True)
            with suppress(OSError):
                for folder in new_folders:
                    folder.rmdir()
        raise
    finally:
        lock.release()
