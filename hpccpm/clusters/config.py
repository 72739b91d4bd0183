"""Cluster files. Keys that dask-jobqueue also has keep its names and meanings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, model_validator

from hpccpm.errors import InputError, suggestion
from hpccpm.settings import validate
from hpccpm.yaml_files import located, read_yaml


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"it should be {expected}")
        return text

    return AfterValidator(check)


def _binary_units(size: str) -> str:
    # To SLURM, 32G is 32 GiB. Dask would read it as 32 GB.
    size = size + "iB" if size[-1].upper() in "MGT" else size
    if parse_bytes(size) < 1e6:
        raise ValueError("it should be at least 1MB")
    return size


Name = Annotated[str, _matching(r"[\w.,:@+/=-]+", "a name without spaces or quotes")]
Line = Annotated[str, _matching(r"[^\r\n]*", "on one line")]
Memory = Annotated[
    str,
    _matching(r"(?i)\d+(\.\d+)? ?[MGT](i?B)?", "a size with a unit, such as 32GiB"),
    AfterValidator(_binary_units),
]
Walltime = Annotated[str, _matching(r"(\d+-)?\d+(:\d+){0,2}", "a SLURM time such as 01:00:00 or 2-00:00:00")]


class _Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _spelling(cls, keys: Any) -> Any:
        """Dask's own configuration files spell these keys with hyphens."""
        if not isinstance(keys, dict):
            return keys
        return {str(key).replace("-", "_"): value for key, value in keys.items() if value is not None}


class SchedulerOptions(_Keys):
    interface: Name | None = None
    host: Name | None = None
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    dashboard_address: Annotated[str, _matching(r"[\w.-]*:\d+", "HOST:PORT or :PORT")] = ":0"


class Driver(_Keys):
    """The driver job's resources. Those left out are the workers'."""

    cores: PositiveInt = 1
    memory: Memory | None = None
    walltime: Walltime | None = None
    queue: Name | None = None
    account: Name | None = None
    job_extra_directives: list[Line] | None = None


class _Cluster(_Keys):
    block_size: PositiveInt | None = None
    scheduler_options: SchedulerOptions = SchedulerOptions()


class Local(_Cluster):
    kind: Literal["local"] = "local"
    cores: PositiveInt = CPU_COUNT

    @property
    def workers(self) -> int:
        return 1


class _Batch(_Cluster):
    cores: PositiveInt
    memory: Memory
    walltime: Walltime = "01:00:00"
    queue: Name | None = None
    account: Name | None = None
    interface: Name | None = None
    processes: Literal[1] = 1
    job_cpu: PositiveInt | None = None
    job_mem: Name | None = None
    job_extra_directives: list[Line] = []
    job_directives_skip: list[Line] = []
    job_script_prologue: list[str] = []
    worker_extra_args: list[Line] = []
    local_directory: Line | None = None
    death_timeout: PositiveInt = 60
    python: Line | None = None
    shebang: Line = "#!/usr/bin/env bash"


class Slurm(_Batch):
    kind: Literal["slurm"]
    jobs: Annotated[int, Field(ge=1, le=5000)] = 1
    driver: Driver = Driver()

    @property
    def workers(self) -> int:
        return self.jobs


class Allocation(_Batch):
    kind: Literal["allocation"]
    nodes: Annotated[int, Field(ge=1, le=5000)]

    @property
    def workers(self) -> int:
        return self.nodes


Batch = Slurm | Allocation
Cluster = Local | Batch
ClusterLike = Cluster | Mapping[str, Any] | str | os.PathLike[str] | None
KINDS: dict[str, type[Cluster]] = {"local": Local, "slurm": Slurm, "allocation": Allocation}


def load_cluster(source: ClusterLike) -> Cluster:
    """A checked configuration, from a cluster file or its keys. None is this machine."""
    if isinstance(source, Cluster):
        return source
    if source is None:
        return Local()
    if isinstance(source, Mapping):
        return _checked(source)
    keys = read_yaml(Path(source))
    with located(source):
        return _checked(keys)


def _checked(keys: Mapping[str, Any]) -> Cluster:
    if "kind" not in keys:
        raise InputError(f"'kind' is required. Choose from: {', '.join(KINDS)}.")
    if (model := KINDS.get(str(keys["kind"]).lower())) is None:
        raise InputError(f"kind={keys['kind']!r} is not known. {suggestion(keys['kind'], KINDS)}")
    given = {**keys, "kind": keys["kind"].lower()}
    for key, value in keys.items():
        field = model.model_fields.get(key.replace("-", "_"))
        if field and isinstance(field.default, _Keys) and isinstance(value, Mapping):
            with located(key):
                validate(type(field.default), {str(name): item for name, item in value.items()})
    return model(**validate(model, given))
