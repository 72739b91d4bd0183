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
from hpccpm.engine.work import Arrays, Work, cut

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
        data, calls = parcel.open(), [units] if parts else cut(units, self.work.block_size)
        with single_threaded_blas():
            arrays = self.work.reduce([self._compute(data, call, parts) for call in calls])
        if self.checkpoints:
            self.checkpoints.save(units, arrays)
        return arrays

    def _compute(self, data: Any, units: range, parts: tuple[Any, ...]) -> Arrays:
        if self.work.merge is None:
            return self.work.function(data, units)
        results = [
            self.work.function(data, units, part) if result is None else result
            for part, result in enumerate(parts or [None] * self.work.parts)
        ]
        return self.work.merge(data, units, results)

    def collect(self, *blocks: Arrays) -> Arrays:
        return self.work.reduce(blocks)


@dataclass
class Graph:
    tasks: dict[Any, Any] = field(default_factory=dict)
    blocks: dict[Any, range] = field(default_factory=dict)
    collectors: dict[Any, range] = field(default_factory=dict)
    checkpointed: bool = False


def build_graph(steps: Steps, plan: list[list[range]], parcel: Any) -> Graph:
    """`plan` holds runs of adjacent blocks. A key's first word is what the dashboard shows."""
    graph, work, run_id = Graph(checkpointed=steps.checkpoints is not None), steps.work, uuid4().hex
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
