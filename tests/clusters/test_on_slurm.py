"""Whole runs on a real SLURM cluster: the one that `.ci/local-slurm` starts."""

import os
import re
import shlex
import signal
import subprocess
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, Security
from filelock import FileLock

import hpccpm
from hpccpm.clusters import slurm
from hpccpm.clusters.workspace import Workspace
from hpccpm.job.claim import is_claimed, read_state
from tests import block_gate
from tests.commands import (
    assert_same_result,
    command,
    refusal,
    saved_result,
    start,
    status,
    succeed,
    wait_for,
    write_yaml,
)
from tests.dashboards import assert_private, watch_tasks_move

pytestmark = pytest.mark.slurm
CONFIGS = Path(__file__).parents[2] / "cluster_configs"


@pytest.fixture(autouse=True, scope="module")
def _private_slurm():
    """Never a site's own cluster: these tests kill jobs and change their limits."""
    conf = os.environ.get("SLURM_CONF")
    if not (conf and Path(conf).with_name("local-slurm.lock").exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("start SLURM with .ci/local-slurm")


@pytest.fixture
def one_worker_per_node():
    """Jobs of over half a node spread out. Tests that use them take turns, since they need most nodes."""
    cpus = int(slurm.command("sinfo", "--noheader", "--format=%c").split()[0])
    with FileLock(Path(os.environ["SLURM_CONF"]).with_name("wide-jobs.lock")):
        yield {"jobs": 3, "job_cpu": cpus // 2 + 1}


class Run:
    def __init__(self, folder):
        self.folder = folder
        self.output = folder / """my "results" $(touch injected) 100%j; it's #1"""
        self.workspace, self.gate = Workspace(self.output), block_gate.Gate(folder / "gate")
        self.cohort = hpccpm.simulate(subjects=60, nodes=30)
        self.settings = {"target": "score", "cv": 5, "permutations": 400}

    def files(self, worker_extra_args=(), prologue=(), **keys):
        if not (self.folder / "cohort.zarr").exists():
            hpccpm.save_cohort(self.cohort, self.folder / "cohort.zarr")
        job = {"analysis": "cpm", "cohort": "cohort.zarr", "output": self.output.name, **self.settings}
        cluster = {
            "kind": "slurm",
            "cores": 1,
            "memory": "1GiB",
            "walltime": "00:15:00",
            "interface": "lo",
            "block_size": 10,
            "job_script_prologue": [f"export BLOCK_GATE={shlex.quote(str(self.gate.folder))}", *prologue],
            "worker_extra_args": ["--preload", block_gate.__file__, *worker_extra_args],
        }
        cluster_file = write_yaml(self.folder / "cluster.yaml", **cluster | keys)
        return write_yaml(self.folder / "job.yaml", **job), "--cluster", cluster_file

    def queue(self):
        return [job for job in slurm.jobs(*vars(self.workspace.names).values()) if job.alive]

    def workers(self):
        return [job.id for job in self.queue() if job.name == self.workspace.names.worker]

    def wait(self, condition):
        def check():
            state = read_state(self.workspace)
            assert state.get("state") != "failed", state["error"]
            return condition()

        return wait_for(check)

    def wait_for_busy_workers(self, count, other_than=()):
        def busy():
            holding = {name.partition(".")[0] for name in self.gate.waiting()}
            workers = holding.intersection(self.workers()).difference(other_than)
            return len(workers) >= count and sorted(workers)

        return self.wait(busy)

    def advance(self, blocks=3):
        target = len(self.gate.computed()) + blocks
        self.gate.allow(blocks)
        self.wait(lambda: len(self.gate.computed()) >= target)

    def ending(self):
        wait_for(lambda: not self.queue() and not is_claimed(self.workspace))
        return status(self.output)

    def finish(self, repeated=()):
        self.gate.allow()
        assert self.ending()["state"] == "finished", succeed("status", self.output)
        assert_same_result(saved_result(self.output), hpccpm.cpm(self.cohort, **self.settings))
        assert self.gate.repeated() == set(repeated)
        assert not self.workspace.transient.exists()
        assert not list(self.folder.rglob("injected"))

    @property
    def nodes_used(self):
        return {block["node"] for block in self.gate.computed()}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = Run(tmp_path)
    yield run
    slurm.cancel_all(*vars(run.workspace.names).values())


@pytest.mark.browser
def test_a_thousand_subjects_run_on_three_nodes_in_view_of_their_owner_alone(run, one_worker_per_node):
    run.cohort, run.settings = hpccpm.simulate(subjects=1000), {"target": "score", "permutations": 500}
    printed = succeed("submit", *run.files(**one_worker_per_node, memory="2GiB", block_size=25))
    assert "too small to gain from a cluster" in printed
    run.wait_for_busy_workers(3)
    run.advance()

    report = wait_for(lambda: (now := status(run.output))["blocks_done"] >= 3 and now)
    assert (report["state"], report["workers"], report["total"]) == ("running", 3, 500)
    assert report["seconds_left"] is not None
    assert 1 / 501 < report["p_value"] <= 1 / 76
    url = report["dashboard"]["url"]
    assert url in succeed("status", run.output)

    assert_private(url)
    workers = [int(name.partition(".")[2]) for name in run.gate.waiting()]
    processes = [psutil.Process(pid) for pid in (read_state(run.workspace)["pid"], *workers)]
    listening = [
        link.laddr for each in processes for link in each.net_connections() if link.status == "LISTEN"
    ]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    dask_ports = [address.port for address in listening if f":{address.port}/" not in url]
    assert len(dask_ports) == 4
    for port in dask_ports:
        for protocol, security in (("tcp", None), ("tls", Security.temporary())):
            with pytest.raises((OSError, RuntimeError), match=r"(?i)timed out|ssl|tls|cert|closed"):
                Client(f"{protocol}://127.0.0.1:{port}", security=security, timeout=0.5)
    for path in (run.workspace.private, run.workspace.logs, run.workspace.key):
        assert path.stat().st_mode & 0o077 == 0

    watch_tasks_move(url, advance=run.advance)
    run.finish()
    assert len(run.nodes_used) == 3


def test_abide_runs_on_three_nodes(run, one_worker_per_node, shared_data):
    abide = shared_data / "abide"
    subjects = (abide / "cc200_subjects.txt").read_text().split()
    table = pd.read_csv(abide / "Phenotypic_V1_0b_preprocessed1.csv").set_index("FILE_ID").loc[subjects]
    phenotypes = table[["AGE_AT_SCAN", "SITE_ID"]].reset_index()
    run.cohort = hpccpm.make_cohort(
        np.load(abide / "cc200_fisher_z.npy"),
        phenotypes,
        id_column="FILE_ID",
        site_column="SITE_ID",
        edge_order="upper",
    )
    run.settings = {"target": "AGE_AT_SCAN", "permutations": 300}
    succeed("submit", *run.files(**one_worker_per_node, memory="2GiB", block_size=25))
    run.wait_for_busy_workers(3)
    run.finish()
    assert len(run.nodes_used) == 3


def test_nothing_is_lost_to_cancelled_workers_a_killed_driver_a_damaged_block_or_cancel(run):
    files = run.files(jobs=2)
    succeed("submit", *files)
    assert "is using" in refusal("submit", *files)
    first = run.wait_for_busy_workers(2)
    assert "is using" in refusal("run", files[0])
    run.advance()

    slurm.command("scancel", first[0])
    second = run.wait_for_busy_workers(2, other_than=first[:1])
    run.advance()
    slurm.command("scancel", *second)
    run.wait_for_busy_workers(2, other_than=second)
    run.advance()

    os.kill(read_state(run.workspace)["pid"], signal.SIGKILL)
    assert run.ending()["state"] == "stopped"
    damaged = run.gate.computed()[0]["units"]
    block = Path(read_state(run.workspace)["checkpoints"]) / "{}-{}.npz".format(*damaged)
    block.write_bytes(block.read_bytes()[:100])
    files = run.files(jobs=1, block_size=7)
    succeed("submit", *files)
    run.advance()

    assert "Cancelled" in succeed("cancel", run.output)
    assert not run.queue()
    assert status(run.output)["state"] == "cancelled"
    succeed("submit", *files)
    run.finish(repeated=range(*damaged))
    assert "already up to date" in succeed("submit", *files)


def test_a_driver_near_its_time_limit_requeues_itself_and_carries_on(run):
    succeed("submit", *run.files())
    run.advance()
    driver = status(run.output)["driver_job"]
    minutes, seconds = slurm.command("squeue", "--noheader", f"--job={driver}", "--format=%M").split(":")
    # SLURM looks at time limits every 30 s, so leave it one look before the end.
    limit = int(minutes) + ceil((int(seconds) + 35) / 60)
    slurm.command("scontrol", "update", f"JobId={driver}", f"TimeLimit={limit}")
    run.wait(lambda: "Restarts=1" in slurm.command("scontrol", "show", "job", driver))
    slurm.command("scontrol", "update", f"JobId={driver}", "TimeLimit=15")
    run.finish()
    assert status(run.output)["driver_job"] == driver
    log = run.workspace.log("driver", driver).read_text()
    assert log.index("going back into the queue") < log.index("Resuming: ")


def test_workers_that_reach_their_lifetime_are_replaced_in_a_foreground_run(run):
    files = run.files(jobs=2, worker_extra_args=["--lifetime", "15s"])
    run.gate.allow(5)
    driver = start("run", *files, log=run.folder / "log")
    try:
        first = run.wait_for_busy_workers(2)
        run.wait(lambda: (now := run.workers()) and not set(now) & set(first))
        run.finish()
        assert driver.wait(60) == 0
    finally:
        driver.kill()


def test_pending_jobs_are_explained_and_do_not_outlive_a_killed_driver(run):
    files = run.files(jobs=2, job_extra_directives=["--begin=now+3600"])
    driver = start("run", *files, log=run.folder / "log")
    try:
        run.wait(lambda: "Waiting in the queue: 2 for BeginTime" in (run.folder / "log").read_text())
        assert status(run.output)["pending_reasons"] == {"BeginTime": 2}
    finally:
        driver.kill()
        driver.wait()
    assert run.ending()["state"] == "stopped"


def test_one_allocation_runs_on_all_its_nodes_and_replaces_a_dead_worker(run):
    succeed("submit", *run.files(kind="allocation", nodes=3, memory="2GiB"))
    run.wait(lambda: len(run.gate.waiting()) == 3)
    assert len(run.queue()) == 1
    os.kill(int(next(iter(run.gate.waiting())).partition(".")[2]), signal.SIGKILL)
    run.wait(lambda: len(run.gate.waiting()) == 4)
    run.finish()
    assert len(run.nodes_used) == 3


def test_ingest_and_two_analyses_of_its_cohort_are_submitted_as_one_job(run, shared_data):
    abide = shared_data / "abide"
    ingest = {
        "analysis": "ingest",
        "paths": [str(abide / "rois_cc200")],
        "phenotypes": str(abide / "Phenotypic_V1_0b_preprocessed1.csv"),
        "id_column": "FILE_ID",
        "site_column": "SITE_ID",
    }
    settings = {"target": "AGE_AT_SCAN", "cv": 4, "permutations": 40}
    job, *cluster = run.files()
    steps = {"abide": ingest, "age": {"analysis": "cpm", "cohort": "abide", **settings}}
    autism = {"target": "DX_GROUP", "cv": 3, "edges": None, "threshold": 0.001, "permutations": 10}
    steps["autism"] = {"analysis": "classify", "cohort": "abide", **autism}
    write_yaml(job, output=run.output.name, steps=steps)
    run.gate.allow()
    succeed("submit", job, *cluster)
    assert "State: finished" in succeed("status", run.output, "--watch")
    cohort = hpccpm.open_cohort(run.output / "abide" / "result.zarr")
    assert cohort.sizes["observation"] == 44
    assert_same_result(saved_result(run.output / "age"), hpccpm.cpm(cohort, **settings))
    expected = hpccpm.classify(cohort, **autism)
    for name in ("probability", "null"):
        np.testing.assert_allclose(saved_result(run.output / "autism")[name], expected[name], atol=1e-6)


def test_the_ingest_command_reads_its_files_on_the_cluster(run):
    matrices = [np.corrcoef(series) for series in np.random.default_rng(0).normal(size=(3, 5, 40))]
    for subject, matrix in enumerate(matrices):
        np.save(f"sub-{subject}.npy", matrix)
    outcome = command("ingest", "sub-*.npy", "--output", "new.zarr", *run.files()[1:])
    # Three files can be done before the line that counts the worker is printed.
    assert re.search(r"Workers: [01] of 1 connected", outcome.err)
    expected = np.arctanh([matrix[np.triu_indices(5, 1)] for matrix in matrices])
    np.testing.assert_allclose(hpccpm.open_cohort("new.zarr")["fc"], expected, atol=1e-6)


def test_python_gets_the_same_cluster_with_one_thread_per_task_and_no_inherited_request(run, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "77")
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    keys = {"kind": "slurm", "cores": 1, "memory": "1G", "interface": "lo", "local_directory": "$PWD/a b"}
    with hpccpm.start_cluster(keys) as client:
        result = hpccpm.cpm(run.cohort, **run.settings)
        (variables,) = client.run(eval, "dict(__import__('os').environ)").values()
        (folder,) = run.folder.glob("hpccpm-cluster-*")
        run.workspace = Workspace(folder)
        assert len(run.queue()) == 1
    assert "SLURM_MEM_PER_CPU" not in variables
    assert variables["OMP_NUM_THREADS"] == variables["NUMBA_NUM_THREADS"] == "1"
    assert (run.folder / "a b").is_dir()
    assert not run.queue()
    assert not folder.exists()
    assert_same_result(result, hpccpm.cpm(run.cohort, **run.settings))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"queue": "nowhere"}, "invalid partition"),
        ({"driver": {"queue": "nowhere"}}, "the driver job"),
        ({"memory": "9TiB"}, "--mem=9216G"),
        ({"cores": 999}, "--cpus-per-task=999"),
        ({"kind": "allocation", "nodes": 99}, "--nodes=99"),
    ],
)
def test_a_request_that_slurm_would_reject_is_refused_before_anything_queues(run, keys, cause):
    assert cause in refusal("submit", *run.files(**keys))
    assert not run.output.exists()
    assert not run.queue()


def test_a_bad_column_or_output_folder_is_refused_before_anything_queues(run):
    run.settings["target"] = "scroe"
    for verb in ("submit", "run"):
        assert "Did you mean 'score'?" in refusal(verb, *run.files())
    assert not run.output.exists()
    run.output.write_text("a file in the folder's way")
    assert "cannot be written" in refusal("submit", *run.files())
    assert not run.queue()


def test_workers_that_crash_at_start_end_the_run_with_their_log(run):
    crash = '[[ $SLURM_JOB_NAME != *-worker ]] || { echo "no such module: fsl"; exit 1; }'
    succeed("submit", *run.files(jobs=2, prologue=[crash]))
    ending = run.ending()
    assert ending["state"] == "failed"
    assert "no such module: fsl" in ending["error"]


def test_a_driver_that_crashes_at_start_is_reported_with_its_log(run):
    succeed("submit", *run.files(python="/no/such/python"))
    assert "/no/such/python: No such file" in run.ending()["error"]


def test_a_folder_that_fills_up_ends_the_run_with_the_cause(run):
    succeed("submit", *run.files())
    run.advance()
    run.gate.fill_disk()
    run.gate.allow()
    ending = run.ending()
    assert ending["state"] == "failed"
    assert "File too large" in ending["error"]
    assert "Free some space" in ending["error"]


@pytest.mark.parametrize("name", ["slurm", "allocation"])
def test_a_dry_run_of_a_shipped_cluster_file_prints_scripts_and_estimates_and_leaves_nothing(run, name):
    job, *_ = run.files()
    printed = succeed("submit", job, "--cluster", CONFIGS / f"{name}.yaml", "--dry-run")
    scripts, _, estimate = printed.partition("Estimates")
    assert "#SBATCH --signal=B:USR1@30" in scripts
    subprocess.run(["bash", "-n"], input=scripts, text=True, check=True)
    for expected in ("400 permutations", "Core-hours: about", "Memory: about", "too small"):
        assert expected in estimate
    assert not run.output.exists()
    assert not run.queue()
