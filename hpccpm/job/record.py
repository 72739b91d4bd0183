"""The resolved job: what made a result, and whether another job would make the same."""

import platform
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr
import yaml

import hpccpm
from hpccpm.errors import InputError
from hpccpm.files import atomic_file

PACKAGES = (
    "numpy",
    "scipy",
    "numba",
    "pandas",
    "xarray",
    "zarr",
    "scikit-learn",
    "nilearn",
    "dask",
    "distributed",
)


def versions() -> dict[str, str]:
    own = {"hpccpm": hpccpm.__version__, "python": platform.python_version()}
    return own | {package: version(package) for package in PACKAGES}


@dataclass(frozen=True)
class Record:
    analysis: str
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    """Of the inputs' content, by setting. Moving or renaming an input is no change."""
    permutations: dict[str, int]
    """The step's own, and those of the steps that it builds on. These alone may rise."""
    versions: dict[str, str] = field(default_factory=dict)
    finished: str | None = None
    seconds: float | None = None
    files: list[str] = field(default_factory=list)
    """What the run wrote, and so all that a later run may replace."""

    @property
    def identity(self) -> dict[str, Any]:
        settings = {key: value for key, value in self.settings.items() if key != "permutations"}
        return {"analysis": self.analysis, **settings, **self.fingerprints}

    def same_as(self, other: "Record") -> bool:
        return (self.identity, self.permutations) == (other.identity, other.permutations)

    def changes_from(self, earlier: "Record") -> list[str]:
        """Everything that differs, other than more permutations."""
        if self.analysis != earlier.analysis:
            return [f"analysis was {earlier.analysis} and is now {self.analysis}"]
        before, now = earlier.identity, self.identity
        changes = [
            f"the content of {key} has changed"
            if key in self.fingerprints.keys() | earlier.fingerprints.keys()
            else f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
            for key in before | now
            if before.get(key) != now.get(key)
        ]
        changes += [
            f"{key} was {number} and is now lower, {self.permutations[key]}"
            for key, number in earlier.permutations.items()
            if self.permutations.get(key, number) < number
        ]
        made_by = earlier.versions.get("hpccpm", hpccpm.__version__)
        if made_by != hpccpm.__version__ and not self.same_as(earlier):
            changes.append(f"hpccpm was {made_by} and is now {hpccpm.__version__}")
        return changes

    def write(self, path: Path) -> None:
        with atomic_file(path) as file:
            yaml.safe_dump(asdict(self), file, sort_keys=False, allow_unicode=True, encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Record | None":
        if not path.exists():
            return None
        try:
            return cls(**yaml.safe_load(path.read_bytes()))
        except (yaml.YAMLError, TypeError):
            raise InputError(
                f"{path} is damaged, or was not written by hpccpm. Choose another `output`, or move it away."
            ) from None


def load_result(store: Path) -> xr.Dataset:
    return xr.load_dataset(store, engine="zarr")
