"""Throughput of SLURM worker jobs against local threads, and what the driver spends on each block.

Start a cluster with `.ci/local-slurm up DIR`, source `DIR/env`, and run `python -m benchmarks.cluster`.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from math import ceil
from pathlib import Path

import numpy as np

import hpccpm
from hpccpm import engine
from hpccpm.engine.work import CORES_PER_CALL

WORKER = {"kind": "slurm", "cores": 1, "memory": "2GiB", "interface": "lo"}
CLUSTERS = {
    "1 worker job": WORKER | {"jobs": 1},
    "2 worker jobs": WORKER | {"jobs": 2},
    "1 local thread": {"kind": "local", "cores": 1},
    "2 local threads": {"kind": "local", "cores": 2},
}
EMPTY_BLOCKS = 2000


def time_null(cohort, permutations, checkpoints):
    """Seconds and blocks of the permutations alone, each block saved as in a job."""
    measured = {}

    @contextmanager
    def stopwatch(progress):
        started = time.perf_counter()
        yield lambda: None
        measured[progress.work.name] = time.perf_counter() - started, progress.blocks

    with hpccpm.execution(observers=(stopwatch,), checkpoints=checkpoints):
        hpccpm.cpm(cohort, target="score", cv=10, permutations=permutations)
    return measured["permutations"]


def driver_seconds_per_block(checkpoints):
    """This process holds the scheduler and the client, so its CPU time is all that does not scale."""

    def nothing(data, units):
        return {"null": np.zeros((len(units), 3, 4))}

    started = time.process_time()
    with hpccpm.execution(block_size=100, checkpoints=checkpoints):
        engine.run(engine.Work("permutations", 100 * EMPTY_BLOCKS, nothing, block_size=100), None)
    return (time.process_time() - started) / EMPTY_BLOCKS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--permutations", type=int, default=8192)
    permutations = parser.parse_args().permutations
    cohort = hpccpm.simulate(subjects=1000, nodes=268)
    rates = {}
    for name, keys in CLUSTERS.items():
        with tempfile.TemporaryDirectory() as folder, hpccpm.start_cluster(keys, folder=folder) as client:
            client.wait_for_workers(keys.get("jobs", 1))
            time_null(cohort, 500, None)
            seconds, blocks = time_null(cohort, permutations, Path(folder) / "null")
            rates[name] = permutations / seconds
            print(f"{name}: {rates[name]:,.0f} permutations/s, in {blocks} blocks")
            if name == "1 worker job":
                block_seconds = seconds / blocks
            if name == "2 worker jobs":
                cost = driver_seconds_per_block(Path(folder) / "empty")
    print(f"2 jobs / 1 job: {rates['2 worker jobs'] / rates['1 worker job']:.2f}")
    print(f"2 local threads / 1: {rates['2 local threads'] / rates['1 local thread']:.2f}")
    print(f"2 jobs / 2 local threads: {rates['2 worker jobs'] / rates['2 local threads']:.2f}")
    print(f"A block takes a worker {block_seconds:.2f} s and the driver {1000 * cost:.2f} ms of CPU")
    print(f"At that block size, one driver can keep {block_seconds / cost:,.0f} cores busy")
    calls = ceil(1000 / CORES_PER_CALL)
    load = 1000 * cost / (calls * block_seconds)
    print(f"On 1,000 cores blocks are {calls} times as long, and the driver is {load:.0%} busy")


if __name__ == "__main__":
    main()
