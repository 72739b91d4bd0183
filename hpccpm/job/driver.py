"""What a submitted driver job runs. Near its time limit it goes back into the queue, to carry on later."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpccpm.cli import exit_status
from hpccpm.clusters import slurm
from hpccpm.clusters.workspace import Workspace
from hpccpm.errors import InputError
from hpccpm.job.claim import claim, read_state, write_state

IDLE_RESTARTS = 5


def requeue(*_: Any) -> None:
    """SLURM then ends this process with SIGTERM, and starts the job again under the same ID."""
    print("The time limit is near, so this job is going back into the queue.", file=sys.stderr)
    try:
        slurm.command("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
    except slurm.SlurmError as error:
        raise InputError(f"The driver's time is up and it cannot requeue. {error} Submit again.") from None


def drive(workspace: Workspace) -> None:
    from hpccpm.clusters.compiling import take_turns_compiling

    with claim(workspace, patience=60):
        state = read_state(workspace)
        restarts = state.get("idle_restarts") or 0
        write_state(workspace, state | {"idle_restarts": restarts + 1})
    try:
        if restarts >= IDLE_RESTARTS:
            raise InputError(
                f"The driver started {restarts} times without one block finishing. "
                "Raise `walltime` under `driver:` in the cluster file, and submit again."
            )
        take_turns_compiling(workspace.spare_cache)
        from hpccpm.job.submission import run_submitted

        run_submitted(workspace)
    except InputError as error:
        with suppress(OSError):
            write_state(workspace, read_state(workspace) | {"state": "failed", "error": str(error)})
        raise


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, requeue)
    sys.exit(exit_status(lambda: drive(Workspace(Path(sys.argv[1])))))
