"""Commands that run jobs and look after them: demo, run, submit, status and cancel."""

import argparse
from pathlib import Path
from typing import Any


def add_commands(subparsers: Any) -> None:
    def command(handler: Any) -> argparse.ArgumentParser:
        parser = subparsers.add_parser(handler.__name__, help=handler.__doc__, description=handler.__doc__)
        parser.set_defaults(handler=handler)
        return parser

    command(demo).add_argument(
        "folder", type=Path, nargs="?", default=Path("hpccpm-demo"), help="default: %(default)s"
    )
    for handler in (run, submit):
        parser = command(handler)
        parser.add_argument("job", type=Path, metavar="JOB.yaml", help="the job file")
        parser.add_argument(
            "--cluster", type=Path, metavar="CONFIG.yaml", required=handler is submit, help="the cluster file"
        )
        parser.add_argument("--overwrite", action="store_true", help="replace the result of a different job")
        parser.add_argument(
            "--dry-run", action="store_true", help="check the job, and print batch scripts and estimates"
        )
    parser = command(status)
    parser.add_argument("output", type=Path, metavar="OUTPUT_FOLDER")
    parser.add_argument("--watch", action="store_true", help="keep reporting until the run ends")
    parser.add_argument("--json", action="store_true", help="print one line of JSON per report")
    command(cancel).add_argument("output", type=Path, metavar="OUTPUT_FOLDER")


def demo(arguments: argparse.Namespace) -> None:
    """Simulate a cohort with a planted network, and predict its scores."""
    from hpccpm.job.demo import run_demo

    run_demo(arguments.folder)


def run(arguments: argparse.Namespace) -> None:
    """Run a job in the foreground, resuming it if it was stopped."""
    from hpccpm.clusters.config import load_cluster
    from hpccpm.job.definition import load_job
    from hpccpm.job.preflight import dry_run
    from hpccpm.job.runner import run_job

    cluster, job = load_cluster(arguments.cluster), load_job(arguments.job)
    if arguments.dry_run:
        dry_run(job, cluster, overwrite=arguments.overwrite, submitted=False)
    else:
        run_job(job, cluster=cluster, overwrite=arguments.overwrite)


def submit(arguments: argparse.Namespace) -> None:
    """Queue a job on SLURM, and return. Submitting again resumes."""
    from hpccpm.clusters.config import load_cluster
    from hpccpm.job.definition import load_job
    from hpccpm.job.preflight import dry_run
    from hpccpm.job.submission import submit_job

    cluster, job = load_cluster(arguments.cluster), load_job(arguments.job)
    if arguments.dry_run:
        dry_run(job, cluster, overwrite=arguments.overwrite, submitted=True)
    else:
        submit_job(job, cluster, overwrite=arguments.overwrite)


def status(arguments: argparse.Namespace) -> None:
    """Show how far a run has come, and the address of its dashboard."""
    from hpccpm.job.status import show_status

    show_status(arguments.output, watch=arguments.watch, as_json=arguments.json)


def cancel(arguments: argparse.Namespace) -> None:
    """Stop a run and all its SLURM jobs, keeping the finished blocks."""
    from hpccpm.job.status import cancel_run

    print(cancel_run(arguments.output))
