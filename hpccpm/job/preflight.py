"""What is checked before anything is computed or queued."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from hpccpm.clusters import slurm
from hpccpm.clusters.config import Allocation, Batch, Cluster
from hpccpm.clusters.workspace import Workspace
from hpccpm.engine.context import execution
from hpccpm.engine.progress import Progress
from hpccpm.errors import InputError
from hpccpm.job.definition import INGEST, Job, Step
from hpccpm.job.inputs import Inputs
from hpccpm.job.layout import check_writable, storage_errors
from hpccpm.job.output import Output
from hpccpm.job.trial import Enough, Trial, rehearse
from hpccpm.yaml_files import located

DRIVER_MODULE = "hpccpm.job.driver"


def steps_to_run(job: Job, inputs: Inputs, overwrite: bool) -> list[Step]:
    """The steps that are not up to date. Any that would replace a different job's work is refused."""
    pending: dict[str | None, Step] = {}
    unknown: set[str | None] = set()
    for step in job.steps:
        # What is built on a cohort that is still to be ingested cannot be compared yet.
        if step.needs & unknown:
            unknown.add(step.name)
            pending[step.name] = step
            continue
        with step.located():
            output, record = Output(step), inputs.record(step)
            if not output.is_current(record):
                output.check(record, overwrite)
                pending[step.name] = step
                if step.analysis == INGEST:
                    unknown.add(step.name)
    return list(pending.values())


def check_analyses(job: Job, inputs: Inputs, pending: list[Step], overwrite: bool) -> None:
    """Let each analysis check its input, and stop it as it reaches the engine."""

    def stop(progress: Progress) -> AbstractContextManager[Callable[[], None]]:
        raise Enough

    for step in pending:
        if not step.needs & {other.name for other in pending}:
            with located(job.path), step.located(), execution(observers=(stop,)), suppress(Enough):
                rehearse(step, inputs, overwrite)


def batch_scripts(config: Batch, workspace: Workspace, submitted: bool) -> dict[str, str]:
    """The scripts that would be queued, once SLURM has said that it accepts them."""
    from hpccpm.clusters.scripts import driver_script, worker_script

    scripts: dict[str, str] = {}
    if submitted:
        what = "allocation" if isinstance(config, Allocation) else "driver job"
        scripts[what] = driver_script(config, workspace, DRIVER_MODULE)
    if not isinstance(config, Allocation):
        scripts = {"worker jobs": worker_script(config, workspace), **scripts}
    for what, script in scripts.items():
        slurm.check_request(script, what)
    return scripts


def require_batch(config: Cluster) -> Batch:
    if not isinstance(config, Batch):
        raise InputError(
            "`submit` needs a cluster file of kind slurm or allocation. Use `hpccpm run` for this."
        )
    return config


def dry_run(job: Job, config: Cluster, *, overwrite: bool, submitted: bool) -> None:
    check_writable(job.output)
    if submitted or isinstance(config, Batch):
        for what, script in batch_scripts(require_batch(config), Workspace(job.output), submitted).items():
            print(f"# ---- The script of the {what} ----\n{script}")
    inputs = Inputs(job)
    with storage_errors(job.output), located(job.path):
        pending = steps_to_run(job, inputs, overwrite)
        trial = Trial(config, thorough=True).run(pending, inputs, overwrite)
    print("\n".join([*trial.estimate(), *trial.advice()]) if pending else "The result is already up to date.")
    print("This was a dry run: nothing was submitted.")
