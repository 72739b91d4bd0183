"""Dask clusters that only their owner can use: local threads, SLURM jobs, or one allocation."""

from typing import Any


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `status` and `cancel` start without Dask.
    if name != "start_cluster":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hpccpm.clusters.startup import start_cluster

    return start_cluster
