"""Running a job: check everything, then compute and save each step that is not up to date."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import xarray as xr

from hpccpm.clusters.config import Batch, ClusterLike, load_cluster
from hpccpm.clusters.workspace import Workspace
from hpccpm.cohort.store import open_cohort
from hpccpm.engine.context import current_execution, execution
from hpccpm.engine.progress import Progress
from hpccpm.errors import InputError
from hpccpm.job.claim import claim
from hpccpm.job.definition import INGEST, Job, Step, load_job
from hpccpm.job.display import describe_result
from hpccpm.job.inputs import Inputs
from hpccpm.job.layout import check_writable, storage_errors
from hpccpm.job.output import Output
from hpccpm.job.preflight import check_analyses, steps_to_run
from hpccpm.job.record import Record, load_result
from hpccpm.job.tracking import Tracker
from hpccpm.yaml_files import located


def run_job(
    job: Job | str | os.PathLike[str], *, cluster: ClusterLike = None, overwrite: bool = False
) -> xr.Dataset | dict[str, xr.Dataset]:
    """Run a job file as `hpccpm run` does, resuming it if it was stopped.

    Parameters
    ----------
    job
        The job file.
    cluster
        A cluster file, or a dictionary of its keys. By default the current Dask client, or local threads.
    overwrite
        Replace the result of a different job in the output folder.

    Returns
    -------
    The result, or for a job with steps a dictionary of results by step name.
    """
    job = job if isinstance(job, Job) else load_job(job)
    config = None if cluster is None else load_cluster(cluster)
    workspace, inputs = Workspace(job.output), Inputs(job)
    check_writable(job.output)
    with storage_errors(job.output), claim(workspace), ExitStack() as stack:
        for step in job.steps:
            Output(step).settle()
        with located(job.path):
            pending = steps_to_run(job, inputs, overwrite)
        tracker = Tracker(workspace, uses_slurm=isinstance(config, Batch))
        stack.enter_context(tracker.tracking())
        # A lone analysis checks its own input before it computes. Here that would be too late.
        if isinstance(config, Batch) or len(pending) > 1:
            check_analyses(job, inputs, pending, overwrite)
        if pending and config is not None:
            from hpccpm.clusters.startup import open_cluster

            running = stack.enter_context(open_cluster(config, workspace))
            tracker.count_workers = lambda: len(running.workers())
            tracker.note(dashboard=asdict(running.dashboard), workers_wanted=config.workers)
        stack.enter_context(execution(observers=(*current_execution().observers, tracker)))
        results = {}
        for step in job.steps:
            tracker.note(step=step.name, work=None, checkpoints=None)
            with step.located():
                results[step.name or ""] = _run_step(step, inputs, overwrite)
    return results if job.steps[0].name else results[""]


def _run_step(step: Step, inputs: Inputs, overwrite: bool) -> xr.Dataset:
    output, record = Output(step), inputs.record(step)
    if output.is_current(record):
        result = (open_cohort if step.analysis == INGEST else load_result)(step.store)
        print(f"{describe_result(step, result)} (already up to date)", flush=True)
        return result
    output.check(record, overwrite)
    started = time.monotonic()
    with _checkpointing(output, record) as used:
        result = inputs.call(step, **({"overwrite": overwrite} if step.analysis == INGEST else {}))
    seconds = time.monotonic() - started
    output.publish(result, record, seconds)
    output.drop_checkpoints(keep=used)
    print(f"{describe_result(step, result)} ({seconds:.1f} s)", flush=True)
    return result


@contextmanager
def _checkpointing(output: Output, record: Record) -> Iterator[set[Path]]:
    used: set[Path] = set()

    @contextmanager
    def observer(progress: Progress) -> Iterator[Callable[[], None]]:
        if not used:
            output.start(record)
        if progress.checkpoints:
            used.add(progress.checkpoints)
        yield lambda: None

    with execution(checkpoints=output.checkpoints, observers=(observer, *current_execution().observers)):
        try:
            yield used
        except InputError:
            if used:
                output.abandon()
            raise
