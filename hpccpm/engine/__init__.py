"""The resampling engine: blocks of units become Dask tasks, checkpoints, and one aggregated result."""

from hpccpm.engine.scheduling import run
from hpccpm.engine.sharing import Shared, share
from hpccpm.engine.work import Arrays, Headline, Work

__all__ = ["Arrays", "Headline", "Shared", "Work", "run", "share"]
