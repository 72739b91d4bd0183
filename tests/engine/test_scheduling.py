import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from distributed import Client

import hpccpm
from hpccpm import engine
from hpccpm.engine.checkpoints import Checkpoints
from hpccpm.engine.work import plan_blocks

COMPUTED = []
LOOPBACK = {
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@dataclass
class Table:
    values: np.ndarray


def look_up(table, units):
    COMPUTED.extend(units)
    return {"value": table.values[units], "total_value": table.values[units].sum(keepdims=True)}


def share_of_value(table, units, part):
    return table.values[units] * (part + 1) / 6


def add_shares(table, units, shares):
    return {"value": np.sum(shares, axis=0)}


def fail(table, units):
    raise hpccpm.InputError("unit cannot be read")


def blas_threads(table, units):
    pools = threadpoolctl.threadpool_info()
    return {"threads": np.array([pool["num_threads"] for pool in pools if pool["user_api"] == "blas"])}


TABLE = Table(np.arange(200.0) ** 2)
WORK = engine.Work("permutations", 100, look_up, block_size=7)


@pytest.fixture(autouse=True)
def _forget_computed_units():
    COMPUTED.clear()


@pytest.fixture(params=["threads", "scattered", "staged"])
def _scheduler(request, tmp_path):
    if request.param == "threads":
        yield
        return
    staging = tmp_path / "staging" if request.param == "staged" else None
    with (
        Client(processes=False, n_workers=2, threads_per_worker=1, **LOOPBACK),
        hpccpm.execution(staging=staging),
    ):
        yield
    assert not list(tmp_path.glob("staging/*"))


@contextmanager
def stop_after_three_blocks(progress):
    def update():
        if progress.blocks_done == 3:
            raise KeyboardInterrupt

    yield update


@pytest.mark.usefixtures("_scheduler")
def test_units_come_back_in_order_whole_or_in_parts_and_errors_reach_the_caller():
    result = engine.run(replace(WORK, block_size=2), TABLE)
    np.testing.assert_array_equal(result["value"], TABLE.values[:100])
    assert result["total_value"] == TABLE.values[:100].sum()

    in_parts = engine.run(replace(WORK, function=share_of_value, parts=3, merge=add_shares), TABLE)
    np.testing.assert_allclose(in_parts["value"], TABLE.values[:100])

    with pytest.raises(hpccpm.InputError, match="cannot be read"):
        engine.run(replace(WORK, function=fail), TABLE)


def call_sizes(table, units):
    return {"size": np.array([len(units)])}


def test_a_wide_cluster_gets_fewer_longer_tasks_whose_calls_stay_within_the_block_size():
    work = replace(WORK, function=call_sizes, count=7 * 8 * 3000)
    assert [len(plan_blocks(work, [range(work.count)], cores, None)[0]) for cores in (2, 1000)] == [
        24000,
        3000,
    ]
    with hpccpm.execution(block_size=50):
        sizes = engine.run(replace(work, count=100), TABLE)["size"]
    assert (sizes.max(), sizes.sum()) == (7, 100)


def test_raising_the_count_computes_only_the_new_units(tmp_path):
    with hpccpm.execution(checkpoints=tmp_path):
        engine.run(WORK, TABLE)
        COMPUTED.clear()
        result = engine.run(replace(WORK, count=130), TABLE)
    assert sorted(COMPUTED) == list(range(100, 130))
    np.testing.assert_array_equal(result["value"], TABLE.values[:130])
    assert [path.name for path in tmp_path.glob("*/*")] == ["0-130.npz"]


def test_a_resumed_run_computes_the_gaps_and_damaged_blocks_only(tmp_path):
    with hpccpm.execution(checkpoints=tmp_path, cores=1):
        with hpccpm.execution(observers=(stop_after_three_blocks,)), pytest.raises(KeyboardInterrupt):
            engine.run(WORK, TABLE)
        checkpoints = Checkpoints(next(tmp_path.iterdir()))
        damaged, *intact = checkpoints.ranges()
        checkpoints.path(damaged).write_bytes(checkpoints.path(damaged).read_bytes()[:200])
        COMPUTED.clear()
        result = engine.run(replace(WORK, block_size=11), TABLE)
    assert len(intact) == 2
    assert sorted(COMPUTED) == sorted(set(range(100)).difference(*intact))
    np.testing.assert_array_equal(result["value"], TABLE.values[:100])


def test_changed_data_never_reuses_blocks(tmp_path):
    with hpccpm.execution(checkpoints=tmp_path):
        engine.run(WORK, TABLE)
        result = engine.run(WORK, Table(-TABLE.values))
    np.testing.assert_array_equal(result["value"], -TABLE.values[:100])


def test_the_interim_p_value_counts_saved_blocks(tmp_path):
    with hpccpm.execution(checkpoints=tmp_path):
        engine.run(replace(WORK, headline=engine.Headline("value", "value", (), 90.0**2)), TABLE)
    _, p_value = Checkpoints(next(tmp_path.iterdir())).interim_p_value()
    assert p_value == 11 / 101


def test_blas_has_one_thread_inside_tasks_and_its_own_number_afterwards():
    # In a fresh process, since threadpoolctl remembers which thread set OpenBLAS first.
    script = """
import scipy.linalg
from tests.engine.test_scheduling import *
before = blas_threads(None, None)["threads"].tolist()
inside = engine.run(replace(WORK, function=blas_threads), TABLE)["threads"]
print(set(inside.tolist()), blas_threads(None, None)["threads"].tolist() == before)
"""
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "{1} True\n"
