"""Handing a job to SLURM."""

import json
import shlex
from pathlib import Path

from hpccpm.clusters import slurm
from hpccpm.clusters.compiling import take_turns_compiling
from hpccpm.clusters.config import Allocation, Cluster, load_cluster
from hpccpm.clusters.workspace import Workspace, make_private
from hpccpm.files import atomic_file
from hpccpm.job.claim import claim, write_state
from hpccpm.job.definition import Job, parse_job
from hpccpm.job.inputs import Inputs
from hpccpm.job.layout import check_writable, storage_errors
from hpccpm.job.preflight import batch_scripts, require_batch, steps_to_run
from hpccpm.job.runner import run_job
from hpccpm.job.trial import Trial
from hpccpm.yaml_files import located

SUBMISSION = "submission.json"


def submit_job(job: Job, cluster: Cluster, *, overwrite: bool) -> None:
    config, workspace, inputs = require_batch(cluster), Workspace(job.output), Inputs(job)
    check_writable(job.output)
    *_, script = batch_scripts(config, workspace, submitted=True).values()
    with storage_errors(job.output), claim(workspace):
        with located(job.path):
            if not (pending := steps_to_run(job, inputs, overwrite)):
                print(f"{job.output} is already up to date, so nothing was submitted.")
                return
            print("Checking the job. The first time, compiling adds about a minute.", flush=True)
            take_turns_compiling(workspace.spare_cache)
            advice = Trial(config, thorough=False).run(pending, inputs, overwrite).advice()
        make_private(workspace.logs)
        slurm.cancel_all(workspace.names.worker, patience=0)
        # A copy, so that editing the files for the next submission does not change this one.
        submission = {
            "job": job.written,
            "path": str(job.path.absolute()),
            "cluster": config.model_dump(),
            "overwrite": overwrite,
        }
        with atomic_file(workspace.private / SUBMISSION) as file:
            file.write(json.dumps(submission).encode())
        job_id = slurm.submit(script, workspace.names.driver)
        write_state(workspace, {"state": "queued", "slurm": True, "driver_job": job_id})
    folder = shlex.quote(str(job.output))
    workers = "nodes" if isinstance(config, Allocation) else "worker jobs"
    print(
        *advice,
        f"Submitted job {job_id} ({workers}: {config.workers}, cores each: {config.cores}). You can log out.",
        f"  Progress and dashboard: hpccpm status {folder}",
        f"  To stop it: hpccpm cancel {folder}",
        f"  Log: {workspace.log('driver', job_id)}",
        sep="\n",
    )


def run_submitted(workspace: Workspace) -> None:
    submission = json.loads((workspace.private / SUBMISSION).read_bytes())
    job = parse_job(submission["job"], Path(submission["path"]))
    run_job(job, cluster=load_cluster(submission["cluster"]), overwrite=submission["overwrite"])
