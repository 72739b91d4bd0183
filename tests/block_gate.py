"""Holds blocks of permutations until a test lets them through, and logs those that are computed.

This makes a tiny job last as long as a test needs, at no cost in CPU. Workers load it with --preload.
"""

import json
import os
import resource
import time
from collections import defaultdict
from pathlib import Path

from hpccpm.engine.graph import Steps


class Gate:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def allow(self, blocks=10**6):
        """Let this many more blocks through."""
        (self.folder / f"allow-{len(self.computed()) + blocks}").touch()

    def is_open(self):
        limits = [int(path.name.partition("-")[2]) for path in self.folder.glob("allow-*")]
        return len(self.computed()) < max(limits, default=0)

    def waiting(self):
        """The SLURM jobs that have held a block, with their nodes."""
        return dict(path.name.split("-")[1:] for path in self.folder.glob("waiting-*"))

    def fill_disk(self):
        (self.folder / "full").touch()

    def computed(self):
        log = self.folder / "log"
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def repeated(self):
        """The permutations that were started again after they had been finished."""
        runs = defaultdict(list)
        for block in self.computed():
            for unit in range(*block["units"]):
                runs[unit].append(block)
        return {
            unit
            for unit, blocks in runs.items()
            if max(block["started"] for block in blocks) > min(block["ended"] for block in blocks)
        }


def install(folder):
    gate, block = Gate(folder), Steps.block
    node = os.environ.get("SLURMD_NODENAME")

    def gated(steps, parcel, units, *parts):
        if steps.work.headline is None:
            return block(steps, parcel, units, *parts)
        (gate.folder / f"waiting-{os.environ.get('SLURM_JOB_ID')}.{os.getpid()}-{node}").touch()
        while not gate.is_open():
            time.sleep(0.1)
        if (gate.folder / "full").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))
        path, started = steps.checkpoints.path(units), time.time()
        before = path.stat().st_ino if path.exists() else None
        arrays = block(steps, parcel, units, *parts)
        if path.stat().st_ino != before:
            entry = {
                "units": [units.start, units.stop],
                "node": node,
                "started": started,
                "ended": time.time(),
            }
            with (gate.folder / "log").open("a") as log:
                log.write(json.dumps(entry) + "\n")
        return arrays

    gated.__name__ = "block"
    Steps.block = gated


def dask_setup(worker):
    install(os.environ["BLOCK_GATE"])
