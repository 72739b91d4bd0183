"""Looking at a run from outside, and stopping it."""

import json
import sys
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from hpccpm.clusters import slurm
from hpccpm.clusters.dashboard import Dashboard
from hpccpm.clusters.workspace import Workspace, log_tail
from hpccpm.errors import InputError
from hpccpm.job.claim import cancel_request, is_claimed, live_jobs, read_state, write_state
from hpccpm.job.layout import check_writable, ingest_folder, storage_errors

ACTIVE = ("queued", "running")
SECONDS_TO_STOP = 120
REASONS = {
    "Resources": "no node is free",
    "Priority": "other jobs are ahead",
    "BeginTime": "SLURM holds a requeued job for a while",
    "PartitionDown": "the queue is down",
    "PartitionTimeLimit": "walltime is over the queue's limit",
    "JobHeldAdmin": "an administrator is holding it",
    "JobHeldUser": "held; `scontrol release` lets it go",
}
_REPORTED = (
    *("step", "work", "done", "total", "blocks_done", "blocks", "seconds_left"),
    *("workers", "workers_wanted", "driver_job", "dashboard", "error"),
)


def _workspace(output: Path) -> Workspace:
    output = output.resolve()
    for folder in (output, ingest_folder(output), output.parent):
        if read_state(Workspace(folder)) and (folder != output.parent or output.is_dir()):
            return Workspace(folder)
    raise InputError(f"No job has run in {output}. Give the folder that the job file names as `output`.")


def run_status(output: Path) -> dict[str, Any]:
    workspace = _workspace(output)
    jobs, claimed = live_jobs(workspace), is_claimed(workspace)
    state = read_state(workspace)
    driver = next((job for job in jobs if job.name == workspace.names.driver), None)
    status = {"state": state["state"], "output": str(workspace.folder)} | {
        key: state.get(key) for key in _REPORTED
    }
    if driver:
        status["state"] = "queued" if driver.state == "PENDING" else "running"
    elif claimed:
        status["state"] = "running"
    elif state["state"] in ACTIVE:
        status |= {"state": "stopped", "error": _cause_of_death(workspace, state)}
    if not claimed:
        status |= {"dashboard": None, "seconds_left": None, "workers": 0}
    status["jobs"] = [
        {
            "id": job.id,
            "role": "driver" if job is driver else "worker",
            "state": job.state,
            "nodes": job.nodes,
        }
        for job in jobs
    ]
    status["pending_reasons"] = dict(Counter(job.reason for job in jobs if job.state == "PENDING"))
    return status | _interim_p_value(state.get("checkpoints"))


def _cause_of_death(workspace: Workspace, state: dict[str, Any]) -> str:
    """The driver could not say why it ended."""
    try:
        check_writable(workspace.folder)
    except InputError as error:
        return str(error)
    if not (job_id := state.get("driver_job")):
        return "The run was killed."
    endings = [f" ({job.state})" for job in slurm.jobs(workspace.names.driver) if job.id == job_id]
    return f"The driver job ended early{''.join(endings)}. {log_tail(workspace.log('driver', job_id))}"


def _interim_p_value(folder: str | None) -> dict[str, Any]:
    from hpccpm.engine.checkpoints import Checkpoints

    interim = Checkpoints(Path(folder)).interim_p_value() if folder else None
    return {"statistic": interim and interim[0].label, "p_value": interim and interim[1]}


def describe_status(status: dict[str, Any]) -> str:
    job = f" (SLURM job {status['driver_job']})" if status["driver_job"] else ""
    lines = [f"State: {status['state']}{job}"]
    active, finished = status["state"] in ACTIVE, status["state"] == "finished"
    if status["step"] and not finished:
        lines.append(f"Step: {status['step']}")
    if status["work"] and not finished:
        lines.append(
            f"Done: {status['done']:,} of {status['total']:,} {status['work']} "
            f"({status['blocks_done']:,} of this run's {status['blocks']:,} blocks)"
        )
    if status["seconds_left"] is not None:
        lines.append(f"Time remaining: {timedelta(seconds=round(status['seconds_left']))}")
    if status["p_value"] is not None:
        so_far = "" if finished else " so far"
        lines.append(f"p-value{so_far}: {status['p_value']:.3g} ({status['statistic']})")
    if active and status["workers_wanted"]:
        lines.append(f"Workers: {status['workers'] or 0} of {status['workers_wanted']} connected")
    for reason, number in status["pending_reasons"].items():
        meaning = f" ({REASONS[reason]})" if reason in REASONS else ""
        lines.append(f"Pending jobs: {number}" + ("" if reason == "None" else f", for {reason}{meaning}"))
    if status["dashboard"]:
        lines.append(str(Dashboard(**status["dashboard"])))
    if status["error"]:
        lines.append(f"Cause: {status['error']}")
    if not active and status["jobs"]:
        lines.append(f"{len(status['jobs'])} worker jobs are still queued. `hpccpm cancel` removes them.")
    if not active:
        lines.append(f"Results: {status['output']}" if finished else "Run or submit the job again to resume.")
    return "\n".join(lines)


def show_status(output: Path, *, watch: bool, as_json: bool) -> None:
    pause, shown = 1.0, None
    while True:
        with storage_errors(output):
            status = run_status(output)
        if (text := json.dumps(status) if as_json else describe_status(status)) != shown:
            separator = "" if shown is None or as_json else "\033[2J\033[H" if sys.stdout.isatty() else "\n"
            print(separator + (shown := text), flush=True)
        if not (watch and status["state"] in ACTIVE):
            return
        time.sleep(pause := min(10.0, pause * 1.2))


def cancel_run(output: Path) -> str:
    with storage_errors(output):
        workspace = _workspace(output)
        jobs = live_jobs(workspace)
        if not jobs and not is_claimed(workspace):
            return f"Nothing is running in {workspace.folder}."
        submitted = any(job.name == workspace.names.driver for job in jobs)
        # The driver goes first, since it would replace cancelled workers.
        if submitted:
            slurm.cancel_all(workspace.names.driver)
        else:
            cancel_request(workspace).touch()
        deadline = time.monotonic() + SECONDS_TO_STOP
        while is_claimed(workspace) and time.monotonic() < deadline:
            time.sleep(0.2)
        if jobs or read_state(workspace).get("slurm"):
            slurm.cancel_all(workspace.names.worker)
        if is_claimed(workspace):
            return "The run has been asked to stop, and will when it is next between blocks."
        if (state := read_state(workspace))["state"] != "finished":
            write_state(workspace, state | {"state": "cancelled", "error": None})
    return "Cancelled. Finished blocks are kept: run or submit the job again to resume."
