"""Running a piece of work on the current Dask client, or on local threads where there is none."""

import queue
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.config
import dask.threaded
from dask.system import CPU_COUNT

import hpccpm
from hpccpm.engine.checkpoints import Checkpoints, gaps
from hpccpm.engine.context import current_execution
from hpccpm.engine.graph import Graph, Steps, build_graph
from hpccpm.engine.progress import Progress
from hpccpm.engine.sharing import Parcel, Shared, share
from hpccpm.engine.threads import single_threaded_blas
from hpccpm.engine.tokens import content_token
from hpccpm.engine.work import Arrays, Work, plan_blocks

if TYPE_CHECKING:
    from distributed import Client

Report = Callable[[range | None], None]
"""Called with each block that finishes, and with None while waiting."""


def run(work: Work, data: Any) -> Arrays:
    """Compute whichever units no checkpoint holds, and return the reduction of them all, in order.

    `data` is what `work.function` takes first, or that wrapped by `share`. There is at least one unit.
    """
    execution, client = current_execution(), _current_client()
    with share(data) as shared, ExitStack() as stack:
        checkpoints = _open_checkpoints(work, shared)
        pieces = checkpoints.finished(work.count) if checkpoints else {}
        cores = execution.cores or _cores(client)
        plan = plan_blocks(work, gaps(list(pieces), work.count), cores, execution.block_size)
        folder = checkpoints.folder if checkpoints else None
        progress = Progress(work, folder, resumed=sum(map(len, pieces)), blocks=sum(map(len, plan)))
        updates = [stack.enter_context(observer(progress)) for observer in execution.observers]

        def report(block: range | None) -> None:
            if block is not None:
                progress.finish(block)
            for update in updates:
                update()

        if plan:
            # threadpoolctl obeys only the thread that first set OpenBLAS, so the caller's sets and lifts it.
            stack.enter_context(single_threaded_blas())
            parcel = shared.send(client) if client else Parcel(shared.data)
            graph = build_graph(Steps(work, checkpoints), plan, parcel)
            results = _on_cluster(graph, client, report) if client else _on_threads(graph, cores, report)
            pieces.update(zip(graph.collectors.values(), results, strict=True))
        whole = work.reduce([pieces[units] for units in sorted(pieces, key=lambda units: units.start)])
        if checkpoints and len(checkpoints.ranges()) > 1:
            checkpoints.compact(range(work.count), whole)
        return whole


def _open_checkpoints(work: Work, shared: Shared) -> Checkpoints | None:
    root = current_execution().checkpoints
    if root is None:
        return None
    # The count is left out of the name, so that asking for more units reuses those there are.
    token = content_token(hpccpm.__version__, work.function, work.merge, shared.token)
    checkpoints = Checkpoints(Path(root).absolute() / f"{work.name.replace(' ', '-')}-{token}")
    checkpoints.folder.mkdir(parents=True, exist_ok=True)
    if work.headline:
        checkpoints.save_headline(work.headline)
    return checkpoints


def _current_client() -> "Client | None":
    # Importing distributed takes a while, and there can be no client before it is imported.
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.Client.current()
    return None


def _cores(client: "Client | None") -> int:
    if client is None:
        return dask.config.get("num_workers", None) or CPU_COUNT
    return sum(client.nthreads().values()) or 1


def _on_threads(graph: Graph, cores: int, report: Report) -> list[Arrays]:
    def after_task(key: Any, *_: Any) -> None:
        report(graph.blocks.get(key))

    callbacks = [(None, None, None, after_task, None)]
    return list(
        dask.threaded.get(graph.tasks, list(graph.collectors), num_workers=cores, callbacks=callbacks)
    )


def _on_cluster(graph: Graph, client: "Client", report: Report) -> list[Arrays]:
    keys = [*graph.blocks, *graph.collectors]
    waiting = dict(zip(keys, client.get(graph.tasks, keys, sync=False), strict=True))
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    results, held = {}, []
    try:
        for future in waiting.values():
            future.add_done_callback(ended.put)
        while waiting:
            try:
                future = ended.get(timeout=0.5)
            except queue.Empty:
                report(None)
                continue
            if future.key in graph.collectors or future.status in ("error", "cancelled"):
                try:
                    results[future.key] = future.result(timeout=0.5)
                except TimeoutError:
                    # Its worker has just died. Observers must keep running while Dask repeats it.
                    future.add_done_callback(ended.put)
                    continue
            del waiting[future.key]
            # The dashboard's bars forget released tasks. Held ones are repeated if their worker dies,
            # which costs nothing only where they have checkpoints.
            if graph.checkpointed and future.key in graph.collectors:
                held.append(future)
            else:
                future.release()
            report(graph.blocks.get(future.key))
    finally:
        if (waiting or held) and client.status == "running":
            client.cancel([*waiting.values(), *held])
    return [results[key] for key in graph.collectors]
