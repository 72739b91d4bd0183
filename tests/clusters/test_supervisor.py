"""Endings that a test cluster cannot produce on demand. The rest are in test_on_slurm.py."""

from types import SimpleNamespace

import pytest

from hpccpm import InputError
from hpccpm.clusters.pools import Report
from hpccpm.clusters.slurm import SlurmError
from hpccpm.clusters.supervisor import Supervisor


class Pool:
    size = 2

    def __init__(self, log):
        self.log = lambda name: log
        self.started, self.stopped, self.report, self.refusal = [], [], Report("RUNNING"), None

    def start(self, name):
        if self.refusal:
            raise SlurmError(self.refusal)
        self.started.append(name)

    def stop(self, name):
        self.stopped.append(name)

    def poll(self, names):
        return dict.fromkeys(names, self.report)


@pytest.fixture
def supervisor(tmp_path):
    (tmp_path / "log").write_text("oom-kill event")
    supervisor = Supervisor(Pool(tmp_path / "log"), set, print)
    supervisor.review(set())
    return supervisor


def lose_workers(supervisor, state, times):
    for _ in range(times):
        supervisor.last_seen |= dict.fromkeys(supervisor.alive, 0.0)
        supervisor.pool.report = Report(state)
        supervisor.review(set())


def test_workers_that_never_finish_a_block_end_the_run_but_progress_or_preemption_does_not(supervisor):
    progress = SimpleNamespace(blocks_done=0)
    with supervisor(progress) as update:
        lose_workers(supervisor, "PREEMPTED", 10)
        for progress.blocks_done in range(1, 10):
            lose_workers(supervisor, "TIMEOUT", 2)
            update()
        assert len(supervisor.alive) == 2
        with pytest.raises(InputError, match=r"(?s)OUT_OF_MEMORY.*oom-kill event"):
            lose_workers(supervisor, "OUT_OF_MEMORY", 3)


def test_a_job_that_can_never_start_ends_the_run(supervisor):
    supervisor.pool.report = Report("PENDING", "QOSMaxJobsPerUserLimit")
    supervisor.review(set())
    supervisor.pool.report = Report("PENDING", "QOSMaxWallDurationPerJobLimit")
    with pytest.raises(InputError, match=r"never start.*QOSMaxWall"):
        supervisor.review(set())


def test_a_job_that_lingers_after_its_worker_has_gone_is_stopped(supervisor):
    supervisor.last_seen["worker1"] = -1e9
    supervisor.review(set())
    assert supervisor.pool.stopped == ["worker1"]


def test_a_site_that_refuses_every_submission_is_pointed_to_one_allocation(supervisor):
    supervisor.pool.report, supervisor.pool.refusal = Report("CANCELLED"), "sbatch said: Access denied."
    for _ in range(5):
        with pytest.raises(SlurmError):
            supervisor.review(set())
    with pytest.raises(InputError, match=r"Access denied.*kind: allocation"):
        supervisor.review(set())
