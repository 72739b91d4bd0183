"""Head motion and fMRIPrep's confounds: reading them, and the measures made from them."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpccpm.errors import InputError
from hpccpm.ingestion.text import read_numbers

POWER_RADIUS, JENKINSON_RADIUS = 50.0, 80.0
LARGEST_ROTATION = np.radians(30)
_PARAMETERS = ("transx", "transy", "transz", "rotx", "roty", "rotz")


@dataclass(frozen=True)
class Motion:
    path: Path
    frames: int
    parameters: np.ndarray | None
    """(frame, 6): translations in millimetres, then rotations in radians."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """A confound table's columns, by their lower-case letters and digits, which every fMRIPrep shares."""

    def column(self, name: str) -> np.ndarray | None:
        return self.columns.get(_plain(name))

    def starting(self, prefix: str) -> list[str]:
        return [name for name in self.columns if re.fullmatch(_plain(prefix) + r"\d+", name)]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def read_beside(path: Path) -> tuple[np.ndarray, list[str] | None]:
    try:
        table = read_numbers(path, may_count_frames=False)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    return table.values, table.columns


def read_motion(path: Path, producer: str | None = None) -> Motion:
    values, names = read_beside(path)
    columns = dict(zip(map(_plain, names), values.T, strict=True)) if names else {}
    if "x" in columns and "rotx" in columns:
        columns |= {f"trans{axis}": columns[axis] for axis in "xyz"}
    if all(name in columns for name in _PARAMETERS):
        return Motion(path, len(values), np.column_stack([columns[name] for name in _PARAMETERS]), columns)
    if "framewisedisplacement" in columns:
        return Motion(path, len(values), None, columns)
    known = {
        "spm": path.name.startswith("rp_"),
        "fsl": path.suffix == ".par",
        "hcp": "Movement_Regressors" in path.name,
    }
    producer = producer or next((name for name, fits in known.items() if fits), None)
    if producer is None:
        raise InputError(
            f"programs order motion parameters differently, so give --motion-format for {path.name}"
        )
    if values.shape[1] not in ((6, 12) if producer == "hcp" else (6,)) or not np.isfinite(values).all():
        raise InputError(f"{path.name} has {values.shape[1]} columns, not six finite motion parameters")
    parameters = values[:, [3, 4, 5, 0, 1, 2] if producer == "fsl" else [0, 1, 2, 3, 4, 5]]
    if producer == "hcp":
        parameters[:, 3:] = np.radians(parameters[:, 3:])
    if (largest := np.abs(parameters[:, 3:]).max()) > LARGEST_ROTATION:
        raise InputError(
            f"read as {producer}, {path.name} turns the head by {np.degrees(largest):.0f} degrees; "
            "check --motion-format"
        )
    # These programs' own relative RMS is Jenkinson's measure, about their own origin.
    own = path.with_name("Movement_RelativeRMS.txt" if producer == "hcp" else f"{path.stem}_rel.rms")
    if own.exists() and len(rms := read_beside(own)[0].ravel()) in (len(values) - 1, len(values)):
        columns["rmsd"] = np.r_[np.zeros(len(values) - len(rms)), rms]
    return Motion(path, len(values), parameters, columns)


def power_displacement(parameters: np.ndarray) -> np.ndarray:
    steps = np.abs(np.diff(parameters, axis=0, prepend=parameters[:1]))
    return steps[:, :3].sum(axis=1) + POWER_RADIUS * steps[:, 3:].sum(axis=1)


def jenkinson_displacement(parameters: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The RMS displacement within a sphere about `centre`, with SPM's conventions for rotations."""
    poses = np.tile(np.eye(4), (len(parameters), 1, 1))
    poses[:, :3, 3] = parameters[:, :3]
    for angle, (first, second) in zip(parameters[:, 3:].T, ((1, 2), (0, 2), (0, 1)), strict=True):
        turn = np.tile(np.eye(4), (len(parameters), 1, 1))
        turn[:, first, first] = turn[:, second, second] = np.cos(angle)
        turn[:, first, second], turn[:, second, first] = np.sin(angle), -np.sin(angle)
        poses = poses @ turn
    change = poses[:-1] @ np.linalg.inv(poses[1:]) - np.eye(4)
    linear, shift = change[:, :3, :3], change[:, :3, 3]
    squared = JENKINSON_RADIUS**2 / 5 * (linear**2).sum(axis=(1, 2)) + ((shift + linear @ centre) ** 2).sum(
        axis=1
    )
    return np.r_[0, np.sqrt(squared)]


def displacement(motion: Motion, kind: str | None, centre: np.ndarray | None) -> np.ndarray:
    """Each frame's displacement: the producer's own where it gives one."""
    own = motion.column("rmsd" if kind == "jenkinson" else "framewise_displacement")
    if own is not None:
        return own
    if motion.parameters is None:
        raise InputError(f"{motion.path.name} has no motion parameters")
    if kind == "jenkinson":
        return jenkinson_displacement(motion.parameters, np.zeros(3) if centre is None else centre)
    return power_displacement(motion.parameters)


def largest_motion(parameters: np.ndarray) -> float:
    return float(max(np.abs(parameters[:, :3]).max(), np.degrees(np.abs(parameters[:, 3:]).max())))


def friston_24(parameters: np.ndarray) -> np.ndarray:
    previous = np.vstack([np.zeros(6), parameters[:-1]])
    return np.hstack([parameters, previous, parameters**2, previous**2])


def scrubbed(displacements: np.ndarray, threshold: float, before: int, after: int) -> np.ndarray:
    cut = np.zeros(len(displacements), bool)
    for frame in np.flatnonzero(displacements > threshold):
        cut[max(frame - before, 0) : frame + after + 1] = True
    return cut


def tabled_compcor(motion: Motion, count: int) -> np.ndarray | None:
    """fMRIPrep's components of the combined mask, with the cosines that it filtered them by."""
    names = motion.starting("a_comp_cor")
    if not names:
        return None
    metadata = motion.path.with_suffix(".json")
    if metadata.exists():
        masks = {_plain(name): about.get("Mask") for name, about in json.loads(metadata.read_bytes()).items()}
        names = [name for name in names if masks.get(name) in (None, "combined")]
    if len(names) < count:
        raise InputError(f"{motion.path.name} has {len(names)} CompCor components, but --compcor is {count}")
    return np.column_stack([motion.columns[name] for name in names[:count] + motion.starting("cosine")])
