"""The task graph of one piece of work: parts, then blocks, then the tasks that collect them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from dask.task_spec import Task, TaskRef
from toolz import partition_all

from hpccpm.engine.checkpoints import Checkpoints
from hpccpm.engine.sharing import Parcel
from hpccpm.engine.threads import single_threaded_blas
from hpccpm.engine.work import Arrays, Work

BLOCKS_PER_COLLECTOR = 32


@dataclass(frozen=True)
class Steps:
    """What tasks run. Dask repeats tasks whose worker has died, so each first looks for its checkpoint."""

    work: Work
    checkpoints: Checkpoints | None

    def saved(self, units: range) -> Arrays | None:
        return self.checkpoints.load(units) if self.checkpoints else None

    def part(self, parcel: Parcel, units: range, part: int) -> Any:
        if self.saved(units):
            return None
        with single_threaded_blas():
            return self.work.function(parcel.open(), units, part)

    def block(self, parcel: Parcel, units: range, *parts: Any) -> Arrays:
        if arrays := self.saved(units):
            return arrays
        data = parcel.open()
        with single_threaded_blas():
            if self.work.merge is None:
                arrays = self.work.function(data, units)
            else:
                results = list(parts) or [None] * self.work.parts
                for part, result in enumerate(results):
                    if result is None:
                        results[part] = self.work.function(data, units, part)
                arrays = self.work.merge(data, units, results)
        if self.checkpoints:
            self.checkpoints.save(units, arrays)
        return arrays

    def collect(self, *blocks: Arrays) -> Arrays:
        return self.work.reduce(blocks)


@dataclass
class Graph:
    tasks: dict[Any, Any] = field(default_factory=dict)
    blocks: dict[Any, range] = field(default_factory=dict)
    collectors: dict[Any, range] = field(default_factory=dict)


def build_graph(steps: Steps, plan: list[list[range]], parcel: Any) -> Graph:
    """`plan` holds runs of adjacent blocks. A key's first word is what the dashboard shows."""
    graph, work, run_id = Graph(), steps.work, uuid4().hex
    label = work.name.replace(" ", "_")

    def add(name: str, place: tuple[Hashable, ...], function: Any, *arguments: Any) -> Any:
        key: Any = (f"{name}-{run_id}", *place)
        graph.tasks[key] = Task(key, function, *arguments)
        return key

    def add_block(units: range) -> TaskRef:
        parts = [
            TaskRef(add(f"folds_of_{label}", (units.start, part), steps.part, parcel, units, part))
            for part in range(work.parts if work.parts > 1 else 0)
        ]
        key = add(label, (units.start, units.stop), steps.block, parcel, units, *parts)
        graph.blocks[key] = units
        return TaskRef(key)

    for adjacent in plan:
        for group in partition_all(BLOCKS_PER_COLLECTOR, adjacent):
            units = range(group[0].start, group[-1].stop)
            key = add(f"collect_{label}", (units.start, units.stop), steps.collect, *map(add_block, group))
            graph.collectors[key] = units
    return graph
