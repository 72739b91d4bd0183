"""Opening what a job's steps name, and fingerprinting it."""

import glob
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xarray as xr
from pydantic_core import to_jsonable_python

from hpccpm.cohort.schema import fingerprint
from hpccpm.cohort.store import open_cohort
from hpccpm.job.definition import INGEST, EarlierStep, File, Job, Step, map_sources, sources
from hpccpm.job.layout import RESULT
from hpccpm.job.record import Record, load_result


class Inputs:
    """Each cohort is opened and fingerprinted once, however many steps use it."""

    def __init__(self, job: Job) -> None:
        self.steps = {step.name: step for step in job.steps}
        self._own = (str(job.output), str(job.path.resolve()))
        self.unsaved: dict[str | None, xr.Dataset] = {}
        """Results of steps that were only tried."""
        self._cohorts: dict[Path, xr.Dataset] = {}
        self._fingerprints: dict[Path, str] = {}

    def call(self, step: Step, **changes: Any) -> xr.Dataset:
        keys = {key: self._open(key, value) for key, value in step.keys.items()} | changes
        return step.function(keys.pop(next(iter(keys))), **keys)

    def record(self, step: Step) -> Record:
        """What decides the step's result. It needs no earlier step's result, other than an ingest's."""
        settings = to_jsonable_python(map_sources(step.keys, _name), fallback=repr)
        permutations = {"permutations": settings["permutations"]} if "permutations" in settings else {}
        if step.analysis == INGEST:
            del settings["output"], settings["overwrite"]
            # The job's own files may lie inside a folder that it reads.
            files = sorted(
                file for file in _listing(settings) if not file[0].startswith((*self._own, str(step.store)))
            )
            return Record(INGEST, settings, {"files": _digest(files)}, permutations)
        fingerprints = {}
        for key, value in step.keys.items():
            if sources(value):
                digests = map_sources(value, lambda source, key=key: self._fingerprint(key, source))  # type: ignore[misc]
                fingerprints[key] = digests if isinstance(digests, str) else _digest(digests)
        for name in sorted(step.needs):
            earlier = self.record(self.steps[name]).permutations
            permutations |= {f"{name}.{key}": number for key, number in earlier.items()}
        return Record(step.analysis, settings, fingerprints, permutations)

    def _cohort_path(self, key: str, source: EarlierStep | File) -> Path | None:
        if isinstance(source, File):
            return source.path if key.endswith("cohort") else None
        step = self.steps[source.name]
        return step.store if step.analysis == INGEST else None

    def _cohort(self, path: Path) -> xr.Dataset:
        if path not in self._cohorts:
            self._cohorts[path] = open_cohort(path)
        return self._cohorts[path]

    def _open(self, key: str, value: Any) -> Any:
        def open_source(source: EarlierStep | File) -> Any:
            if path := self._cohort_path(key, source):
                return self._cohort(path)
            if isinstance(source, File):
                store = _result_store(source.path)
                return load_result(store) if store else str(source.path)
            if source.name in self.unsaved:
                return self.unsaved[source.name]
            return load_result(self.steps[source.name].store)

        return map_sources(value, open_source)

    def _fingerprint(self, key: str, source: EarlierStep | File) -> str:
        if path := self._cohort_path(key, source):
            if path not in self._fingerprints:
                self._fingerprints[path] = fingerprint(self._cohort(path))
            return self._fingerprints[path]
        if isinstance(source, EarlierStep):
            return _digest(self.record(self.steps[source.name]).identity)
        root, digests = _result_store(source.path) or source.path, {}
        for path in _files(root):
            with path.open("rb") as file:
                digests[str(path.relative_to(root))] = hashlib.file_digest(file, "sha256").hexdigest()
        return _digest(digests)


def _name(source: EarlierStep | File) -> str:
    return source.name if isinstance(source, EarlierStep) else str(source.path)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _files(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]


def _result_store(path: Path) -> Path | None:
    """The result that `path` is, or that it holds as another job's output folder."""
    for store in (path / RESULT, path):
        metadata = store / "zarr.json"
        if metadata.is_file() and "analysis" in json.loads(metadata.read_bytes()).get("attributes", {}):
            return store
    return None


def _listing(value: Any) -> Iterator[tuple[str, int, int]]:
    """Scans can fill terabytes, so an ingest's files are known by name, size and date."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _listing(item)
    elif isinstance(value, str) and Path(value).is_absolute():
        for match in [value] if Path(value).exists() else glob.glob(value, recursive=True):
            for file in _files(Path(match).resolve()):
                yield str(file), file.stat().st_size, file.stat().st_mtime_ns
