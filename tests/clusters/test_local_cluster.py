import os
import subprocess
import sys

import numpy as np
import psutil

import hpccpm
from hpccpm import engine
from tests.dashboards import assert_private

COMPILE = """
import sys
from pathlib import Path
from hpccpm.clusters import compiling

compiling.hpccpm.__file__ = "/dev/null/hpccpm/__init__.py"
compiling.take_turns_compiling(Path("spare").absolute())
import toy_kernel
print("ready", flush=True)
sys.stdin.read()
print(toy_kernel.total(10), len(toy_kernel.total.stats.cache_misses))
"""
TOY_KERNEL = """
import numba, numpy

@numba.njit(cache=True)
def total(count):
    return numpy.arange(count).sum()
"""


def address_of_data(data, units):
    return {"address": np.array([data.ctypes.data])}


def listening():
    return {link.laddr for link in psutil.Process().net_connections() if link.status == "LISTEN"}


def test_a_local_cluster_holds_the_data_once_and_opens_only_its_private_dashboard(capsys):
    data, before = np.ones(10**6), listening()
    with hpccpm.start_cluster({"kind": "local", "cores": 2}) as client:
        result = engine.run(engine.Work("permutations", 8, address_of_data, block_size=2), data)
        assert set(result["address"]) == {data.ctypes.data}
        (address,) = listening() - before
        url = client.dashboard_link
        assert url.startswith(f"http://127.0.0.1:{address.port}/")
        assert_private(url)
    printed = capsys.readouterr().err
    assert url in printed
    assert f"ssh -N -L {address.port}:127.0.0.1:{address.port} " in printed
    assert listening() <= before


def test_processes_starting_together_compile_once_where_install_and_home_are_read_only(tmp_path):
    (tmp_path / "toy_kernel.py").write_text(TOY_KERNEL)
    # A path through a file is the one kind that even root cannot write to.
    (tmp_path / "__pycache__").touch()
    env = os.environ | {"XDG_CACHE_HOME": "/dev/null/cache", "HOME": "/dev/null", "NUMBA_CACHE_DIR": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", COMPILE], cwd=tmp_path, env=env, **pipes) for _ in "abc"
    ]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        process.stdin.close()
    answers = sorted(process.stdout.read() for process in processes)
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert answers == ["45 0\n", "45 0\n", "45 1\n"]
    assert list((tmp_path / "spare").rglob("*.nbc"))
