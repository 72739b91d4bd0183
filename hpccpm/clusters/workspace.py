"""Where a run keeps its keys, staged data and logs, out of other users' sight."""

from dataclasses import dataclass
from pathlib import Path

from hpccpm.clusters.slurm import JobNames


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def private(self) -> Path:
        return self.folder / ".hpccpm"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def transient(self) -> Path:
        """What is of no use once the driver has gone."""
        return self.private / "transient"

    @property
    def certificate(self) -> Path:
        return self.transient / "certificate.pem"

    @property
    def key(self) -> Path:
        return self.transient / "key.pem"

    @property
    def spare_cache(self) -> Path:
        """For compiled kernels, where neither the installation nor the home folder can be written."""
        return self.private / "kernels"

    @property
    def names(self) -> JobNames:
        return JobNames.of(self.folder)

    def log(self, role: str, job_id: str) -> Path:
        return self.logs / f"{role}-{job_id}.log"


def make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)


def log_tail(path: Path, lines: int = 12) -> str:
    """The end of a log, to follow a sentence about what went wrong."""
    if not path.exists():
        return f"It wrote no log. Can the compute nodes write to {path.parent}?"
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8000))
        tail = file.read().decode(errors="replace").splitlines()[-lines:]
    return "\n    ".join([f"The end of {path}:", *(tail or ["(empty)"])])
