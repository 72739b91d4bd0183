"""One step's output folder. A result is written aside in full before it takes the old one's place."""

import json
import os
import re
import shutil
import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import xarray as xr
from pydantic_core import to_jsonable_python

from hpccpm import analyses
from hpccpm.errors import InputError, some
from hpccpm.job.definition import INGEST, Step
from hpccpm.job.layout import CHECKPOINTS, RESOLVED_JOB, RESULT, SUMMARY
from hpccpm.job.record import Record, versions
from hpccpm.tables import write_table


@dataclass(frozen=True)
class Output:
    step: Step

    @property
    def checkpoints(self) -> Path:
        return self.step.folder / CHECKPOINTS

    @property
    def _started(self) -> Path:
        return self.checkpoints / RESOLVED_JOB

    @property
    def _ready(self) -> Path:
        return self.step.folder / ".hpccpm-ready"

    def _finished(self) -> Record | None:
        return Record.read(self._ready / RESOLVED_JOB) or Record.read(self.step.folder / RESOLVED_JOB)

    def is_current(self, record: Record) -> bool:
        finished = self._finished()
        if finished is None or not finished.same_as(record):
            return False
        return self.step.store.exists() and all((self.step.folder / name).exists() for name in finished.files)

    def check(self, record: Record, overwrite: bool) -> None:
        """Refuse to take the place of another job, or of files that no run wrote."""
        finished = self._finished()
        if self.step.analysis != INGEST:
            self._refuse_strangers([RESULT, SUMMARY], finished)
        earlier = finished or Record.read(self._started)
        if overwrite or earlier is None or self.step.keys.get("append"):
            return
        if changes := record.changes_from(earlier):
            raise InputError(
                f"{self.step.folder} holds {'the result' if finished else 'unfinished work'} of a different "
                f"job: {some(changes)}. Choose another `output`, or replace it with --overwrite."
            )

    def _refuse_strangers(self, names: Collection[str], finished: Record | None) -> None:
        for name in set(names).difference(finished.files if finished else (), [RESOLVED_JOB]):
            if os.path.lexists(path := self.step.folder / name):
                raise InputError(
                    f"{path} was not written by this folder's job, so it is never replaced. "
                    "Move it away, or choose another `output`."
                )

    def start(self, record: Record) -> None:
        if self.step.analysis != INGEST:
            self.checkpoints.mkdir(parents=True, exist_ok=True)
            record.write(self._started)

    def abandon(self) -> None:
        """The job was at fault, so the corrected one needs no --overwrite."""
        self._started.unlink(missing_ok=True)

    def publish(self, result: xr.Dataset, record: Record, seconds: float) -> None:
        draft = self.step.folder / ".hpccpm-draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            if self.step.analysis != INGEST:
                write_result(result, draft)
            files = sorted(path.name for path in draft.iterdir())
            self._refuse_strangers(files, self._finished())
            now = datetime.now(UTC).isoformat(timespec="seconds")
            record = replace(
                record, versions=versions(), finished=now, seconds=round(seconds, 1), files=files
            )
            record.write(draft / RESOLVED_JOB)
            for path in draft.rglob("*"):
                _sync(path)
            draft.rename(self._ready)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self.settle()

    def settle(self) -> None:
        """Move a finished draft into place. Killed half way, the next run carries on from there."""
        folder = self.step.folder
        if new := Record.read(self._ready / RESOLVED_JOB):
            old = Record.read(folder / RESOLVED_JOB)
            for name in new.files:
                if (self._ready / name).exists():
                    if (folder / name).is_dir():
                        (folder / name).rename(self._ready / f".old-{name}")
                    (self._ready / name).replace(folder / name)
            for path in folder.iterdir():
                if old and path.name in old.files and path.name not in new.files:
                    path.rename(self._ready / f".old-{path.name}")
            (self._ready / RESOLVED_JOB).replace(folder / RESOLVED_JOB)
            self._started.unlink(missing_ok=True)
        shutil.rmtree(self._ready, ignore_errors=True)

    def drop_checkpoints(self, keep: Collection[Path]) -> None:
        for path in self.checkpoints.glob("*"):
            if path not in keep and re.fullmatch(r".+-[0-9a-f]{32,64}", path.name):
                shutil.rmtree(path, ignore_errors=True)


def write_result(result: xr.Dataset, folder: Path) -> None:
    analysis = analyses.ANALYSES[result.attrs["analysis"]]
    storable = result.drop_encoding()
    for name, variable in list(storable.variables.items()):
        # Zarr 3 has no specification for fixed-width text, so other readers could not open it.
        if variable.dtype.kind == "U":
            storable[name] = variable.astype(object)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        storable.to_zarr(folder / RESULT, zarr_format=3)
    summary = to_jsonable_python(analysis.summary(result), inf_nan_mode="null")
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    for name, table in analysis.tables(result).items():
        write_table(table, folder / f"{name}.tsv")
    for name, text in analysis.files(result).items():
        (folder / name).write_text(text, encoding="utf-8")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
