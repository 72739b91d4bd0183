"""Starting a cluster, and taking all of it down again."""

import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import psutil
from distributed import Client, Security, SpecCluster
from distributed.comm import inproc
from distributed.utils import get_ip_interface

from hpccpm.clusters.compiling import take_turns_compiling
from hpccpm.clusters.config import Batch, Cluster, ClusterLike, Local, load_cluster
from hpccpm.clusters.dashboard import Dashboard
from hpccpm.clusters.servers import PrivateScheduler, PrivateWorker
from hpccpm.clusters.workspace import Workspace, make_private
from hpccpm.engine.context import current_execution, execution
from hpccpm.errors import InputError, suggestion

DASK_SETTINGS = {
    # Losing workers is routine here. The supervisor decides when it has become hopeless.
    "distributed.scheduler.allowed-failures": 1_000_000,
    "distributed.scheduler.http.routes": [
        f"distributed.http.{name}" for name in ("scheduler.info", "scheduler.json", "health", "statics")
    ],
    "distributed.admin.tick.limit": "1h",
    "distributed.worker.profile.enabled": False,
}


@dataclass(frozen=True)
class Running:
    client: Client
    dashboard: Dashboard
    scheduler: PrivateScheduler

    def workers(self) -> set[str]:
        return {str(worker.name) for worker in list(self.scheduler.workers.values())}


def say(line: object) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def start_cluster(
    config: ClusterLike = None, *, folder: str | os.PathLike[str] | None = None
) -> Iterator[Client]:
    """Run the analyses inside a `with` block on a private Dask cluster, and print its dashboard's address.

    Parameters
    ----------
    config
        A cluster file, or a dictionary of its keys. By default, threads on this machine.
    folder
        Where SLURM workers find their keys and data and write their logs, so every node must see it.
        By default a new folder in the working directory, which is removed unless something fails.

    Examples
    --------
    >>> with hpccpm.start_cluster("cluster_configs/slurm.yaml"):  # doctest: +SKIP
    ...     result = hpccpm.cpm(cohort, target="age", permutations=100_000)
    """
    cluster = load_cluster(config)
    temporary = folder is None and not isinstance(cluster, Local)
    if temporary:
        folder = tempfile.mkdtemp(prefix="hpccpm-cluster-", dir=".")
    workspace, succeeded = Workspace(Path(folder or ".").absolute()), False
    try:
        with open_cluster(cluster, workspace) as running:
            yield running.client
        succeeded = True
    finally:
        if temporary and (succeeded or not any(workspace.logs.glob("*"))):
            shutil.rmtree(workspace.folder, ignore_errors=True)


@contextmanager
def open_cluster(config: Cluster, workspace: Workspace) -> Iterator[Running]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        running = _local(config, stack) if isinstance(config, Local) else _on_slurm(config, workspace, stack)
        block_size = config.block_size or current_execution().block_size
        stack.enter_context(execution(cores=config.workers * config.cores, block_size=block_size))
        say(running.dashboard)
        yield running


def _local(config: Local, stack: ExitStack) -> Running:
    """Scheduler and worker talk through queues in this process: no socket to guard, and no data copied."""
    # Dask would otherwise look up a route to a public host, only to put this machine's address in a name.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    options = {
        "nthreads": config.cores,
        "name": "local",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": stack.enter_context(tempfile.TemporaryDirectory(prefix="hpccpm-")),
    }
    workers = {"local": {"cls": PrivateWorker, "options": options}}
    return _start(
        config, stack, "127.0.0.1", {"protocol": "inproc"}, Security(require_encryption=False), workers
    )


def _on_slurm(config: Batch, workspace: Workspace, stack: ExitStack) -> Running:
    from hpccpm.clusters.pools import check_workers, open_pool
    from hpccpm.clusters.supervisor import Supervisor

    check_workers(config, workspace)
    host = _scheduler_host(config)
    shutil.rmtree(workspace.transient, ignore_errors=True)
    for folder in (workspace.private, workspace.transient, workspace.logs):
        make_private(folder)
    stack.callback(shutil.rmtree, workspace.transient, ignore_errors=True)
    take_turns_compiling(workspace.spare_cache)

    security = Security.temporary()
    for path, content in (
        (workspace.certificate, security.tls_ca_file),
        (workspace.key, security.tls_worker_key),
    ):
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(content)
    address = {"protocol": "tls", "host": host, "port": config.scheduler_options.port}
    running = _start(config, stack, host, address, security, workers={})

    pool = stack.enter_context(open_pool(config, workspace, running.scheduler.address))
    supervisor = Supervisor(pool, running.workers, say)
    stack.enter_context(supervisor.running())
    observers = (*current_execution().observers, supervisor)
    stack.enter_context(execution(staging=workspace.transient, observers=observers))
    return running


def _start(
    config: Cluster,
    stack: ExitStack,
    host: str,
    address: dict[str, Any],
    security: Security,
    workers: dict[str, Any],
) -> Running:
    token = secrets.token_hex(16)
    dashboard_host, _, port = config.scheduler_options.dashboard_address.rpartition(":")
    options = {
        **address,
        "token": token,
        "security": security,
        "dashboard": True,
        "dashboard_address": f"{dashboard_host or host}:{port}",
    }
    cluster = stack.enter_context(
        SpecCluster(
            scheduler={"cls": PrivateScheduler, "options": options},
            workers=workers,
            security=security,
            # A task's error reaches the caller, and the supervisor reports lost workers.
            silence_logs=logging.CRITICAL,
        )
    )
    server = cluster.scheduler.http_server
    dashboard = Dashboard.at(server.address, server.port, token)
    stack.enter_context(dask.config.set({"distributed.dashboard.link": dashboard.url}))
    return Running(stack.enter_context(Client(cluster)), dashboard, cluster.scheduler)


def _scheduler_host(config: Batch) -> str:
    options, here = config.scheduler_options, socket.gethostname()
    interface = options.interface or config.interface
    if options.host or not interface:
        try:
            return socket.gethostbyname(options.host or here)
        except OSError:
            raise InputError(
                f"{options.host or here} has no address. Name an `interface` in the cluster file."
            ) from None
    try:
        return get_ip_interface(interface)
    except ValueError:
        others = suggestion(interface, psutil.net_if_addrs().keys() - {interface})
        raise InputError(
            f"{here} has no address on the interface {interface!r}. {others} If only the workers' nodes "
            "have it, name the driver's under `scheduler_options: {interface: ...}` in the cluster file."
        ) from None
