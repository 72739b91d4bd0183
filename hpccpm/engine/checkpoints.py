"""Finished blocks on disk: one file per range of units, in a folder named for the work's inputs."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from hpccpm.engine.pvalues import p_value
from hpccpm.engine.work import Arrays, Headline
from hpccpm.files import atomic_file


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def path(self, units: range) -> Path:
        return self.folder / f"{units.start}-{units.stop}.npz"

    def save(self, units: range, arrays: Arrays) -> None:
        with atomic_file(self.path(units)) as file:
            np.savez(file, allow_pickle=False, **arrays)

    def load(self, units: range) -> Arrays | None:
        """The block, or None where it is absent or fails the archive's checksums."""
        try:
            with self.path(units).open("rb") as file, np.load(file) as archive:
                return dict(archive)
        except (OSError, EOFError, ValueError, BadZipFile, NotImplementedError):
            return None

    def ranges(self) -> list[range]:
        matches = (re.fullmatch(r"(\d+)-(\d+)\.npz", path.name) for path in self.folder.glob("*.npz"))
        return [range(int(match[1]), int(match[2])) for match in matches if match]

    def finished(self, count: float = np.inf) -> dict[range, Arrays]:
        """Intact blocks below `count` that do not overlap, in order."""
        blocks, reached = {}, 0
        for units in sorted(self.ranges(), key=lambda units: (units.start, -units.stop)):
            if units.start >= reached and units.stop <= count and (arrays := self.load(units)):
                blocks[units], reached = arrays, units.stop
        return blocks

    def compact(self, whole: range, arrays: Arrays) -> None:
        """Replace the blocks by one file, to spare inode quotas."""
        self.save(whole, arrays)
        for units in self.ranges():
            if units != whole and units.stop <= whole.stop:
                self.path(units).unlink(missing_ok=True)
        for leftover in self.folder.glob(".*.partial"):
            leftover.unlink(missing_ok=True)

    def save_headline(self, headline: Headline) -> None:
        with atomic_file(self.folder / "headline.json") as file:
            file.write(json.dumps(asdict(headline)).encode())

    def interim_p_value(self) -> tuple[Headline, float] | None:
        """The headline's p-value over the blocks finished so far."""
        path = self.folder / "headline.json"
        if not path.exists() or not (blocks := self.finished()):
            return None
        headline = Headline(**json.loads(path.read_text()))
        null = np.concatenate([arrays[headline.array] for arrays in blocks.values()])
        index: Any = (..., *headline.index)
        return headline, float(p_value(np.asarray(headline.observed), null[index]))


def gaps(finished: list[range], count: int) -> list[range]:
    """The ranges below `count` that the ordered `finished` ranges leave out."""
    starts = [0, *(units.stop for units in finished)]
    stops = [*(units.start for units in finished), count]
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]
