"""Batch scripts. dask-jobqueue writes their requests and the worker's command, but quotes nothing itself."""

import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from hpccpm.clusters.config import Allocation, Batch
from hpccpm.clusters.workspace import Workspace
from hpccpm.errors import InputError

# Importing dask-jobqueue makes Ctrl-C exit the interpreter.
_on_interrupt = signal.getsignal(signal.SIGINT)
from dask_jobqueue.slurm import SLURMJob  # noqa: E402

if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, _on_interrupt)

SECONDS_TO_REQUEUE = 30
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_SHARED_KEYS = {
    *("cores", "memory", "walltime", "queue", "account", "interface", "processes", "job_cpu", "job_mem"),
    *("job_extra_directives", "job_directives_skip", "job_script_prologue", "death_timeout", "shebang"),
}


def _output_directive(workspace: Workspace, role: str) -> str:
    folder = str(workspace.logs)
    if set(folder) & set("\\\r\n"):
        raise InputError(
            f"SLURM cannot write logs under {folder!r}. Choose an output folder whose path has no "
            "backslash or line break."
        )
    return '--output="{}/{}-%j.log"'.format(folder.replace("%", "%%").replace('"', '\\"'), role)


def _job(options: dict[str, Any], job_name: str, directives: list[str], **more: Any) -> SLURMJob:
    options["job_extra_directives"] = [
        *options["job_extra_directives"],
        f"--job-name={job_name}",
        *directives,
    ]
    options["job_directives_skip"] = [
        *options["job_directives_skip"],
        "#SBATCH -J",
        "#SBATCH -e",
        "#SBATCH -o",
    ]
    return SLURMJob(**options, **more)


def _thread_limits(threads: int) -> str:
    return "export " + " ".join(f"{variable}={threads}" for variable in THREAD_VARIABLES)


def worker_script(
    config: Batch, workspace: Workspace, scheduler: str = "SCHEDULER", name: str = "NAME"
) -> str:
    options = config.model_dump(include=_SHARED_KEYS)
    options["job_script_prologue"] += [
        _thread_limits(1),
        f"export HPCCPM_SPARE_CACHE={shlex.quote(str(workspace.spare_cache))}",
    ]
    arguments = [
        *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
        *("--tls-ca-file", workspace.certificate, "--tls-cert", workspace.certificate),
        *("--tls-key", workspace.key),
        *config.worker_extra_args,
    ]
    job = _job(
        options,
        workspace.names.worker,
        [_output_directive(workspace, "worker"), "--no-requeue"],
        scheduler=scheduler,
        name=name,
        worker_command="hpccpm.clusters.worker",
        protocol="tls",
        python=f"exec {_python(config)}",
        local_directory=config.local_directory and shlex.quote(config.local_directory),
        worker_extra_args=[shlex.quote(str(argument)) for argument in arguments],
    )
    return job.job_script()


def driver_script(config: Batch, workspace: Workspace, module: str) -> str:
    """A script that runs `module` on the workspace's folder, and is signalled before its time runs out."""
    options = config.model_dump(include=_SHARED_KEYS)
    directives = [
        _output_directive(workspace, "driver"),
        *("--open-mode=append", "--requeue", f"--signal=B:USR1@{SECONDS_TO_REQUEUE}"),
    ]
    if isinstance(config, Allocation):
        options["job_directives_skip"].append("#SBATCH -n 1")
        directives += [f"--nodes={config.nodes}", "--ntasks-per-node=1"]
    else:
        options |= {"job_cpu": None, **config.driver.model_dump(exclude_none=True)}
        if config.driver.memory:
            options["job_mem"] = None
    header = _job(options, workspace.names.driver, directives).job_header
    lines = [*config.job_script_prologue, _thread_limits(options["cores"])]
    command = f"exec {_python(config)} -u -m {module} {shlex.quote(str(workspace.folder))}"
    return "\n".join([config.shebang, "", header, *lines, command, ""])


def _python(config: Batch) -> str:
    # -P keeps a user's own numpy.py or hpccpm/ in the working directory from being imported.
    return shlex.quote(str(Path(config.python).expanduser()) if config.python else sys.executable) + " -P"
