"""Every setting of ingest. The function's signature, job files and `--help` are all made from this."""

# ruff: noqa: RUF009  Each call below makes a dataclass field.

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from hpccpm.errors import InputError

_TAKAGI = {
    "smoothing": 6.0,
    "tissue_signals": True,
    "erode_white": True,
    "global_signal": True,
    "motion_terms": 6,
}
PRESETS: dict[str, dict[str, Any]] = {
    "none": {},
    "wang": {
        **{"drop_volumes": 10, "compcor": 5, "motion_terms": 24, "global_signal": True, "detrend": True},
        **{"smoothing": 4.0, "high_pass": 0.01, "low_pass": 0.1, "displacement": "jenkinson"},
    },
    "takagi": {**_TAKAGI, "drop_volumes": 7, "high_pass": 0.045, "low_pass": 0.18, "trial_frames": 10},
    "takagi-rest": {**_TAKAGI, "high_pass": 0.008, "low_pass": 0.1, "scrub": 0.5},
}


def _group(name: str) -> Any:
    def option(text: str, default: Any = None) -> Any:
        return field(default=default, metadata={"help": text, "group": name})

    return option


_cohort, _files, _layout = _group("cohort"), _group("choosing files"), _group("file layout")
_measure, _cleaning, _sidecars = _group("connectivity"), _group("denoising"), _group("files beside a run")
_exclusion = _group("leaving out")
Words = tuple[str | int, ...] | str


@dataclass(frozen=True, kw_only=True)
class Options:
    output: Path = _cohort("The store to write.", MISSING)
    phenotypes: tuple[Path, ...] | Path = _cohort("CSV, TSV or Excel tables, joined by ID.", ())
    id_column: Words = _cohort("The column of subject IDs, or one for each table.", ())
    family_column: str | None = _cohort("The column that groups relatives.")
    site_column: str | None = _cohort("The column that names each scanning site.")
    atlas: str | Path | None = _cohort("shen268, the name of a nilearn atlas, a label image or a node table.")
    nodes: Path | None = _cohort("A node table to go with a label image.")
    repeats: Literal["combine", "combine-runs", "separate"] | None = _cohort(
        "For a subject with several files: average all, average each session and task's runs, "
        "or keep all apart."
    )
    append: bool = _cohort("Add new subjects to the store, without reading the others again.", False)
    overwrite: bool = _cohort("Replace the store.", False)

    include: Words = _files("Use only files whose path has all of these, such as task-rest or '*.1D'.", ())
    ignore: Words = _files("Pass over files whose path has any of these.", ())
    id_pattern: str | None = _files("A regular expression whose first group is the ID in a file's path.")
    order: Path | None = _files("The IDs of a stacked array's subjects, one per line, in its order.")

    orientation: Literal["time-by-node", "node-by-time"] | None = _layout("The axes of unlabelled series.")
    edge_order: Literal["upper", "lower"] | None = _layout(
        "The order of edge vectors: upper for numpy.triu_indices, lower for nilearn and MATLAB's triu."
    )
    values: Literal["r", "z"] | None = _layout(
        "Whether matrices hold correlations or are already transformed."
    )
    variable: str | None = _layout("The array to read from a .mat or .npz file.")
    concatenated_runs: int | None = _layout("How many equal runs lie end to end in a series (HCP PTN: 4).")
    tr: float | None = _layout("Seconds between frames, in place of what the files say.")

    connectivity: Literal["pearson", "shrunk", "partial", "shrunk-partial"] = _measure(
        "The kind of correlation. Shrinkage is Ledoit-Wolf.", "pearson"
    )
    trials: bool = _measure("Make one observation of each event in a run's BIDS events table.", False)
    trial_types: Words = _measure("Use only events with these values of trial_type.", ())
    trial_offset: float = _measure("Seconds from an event's onset to its first frame.", 4.0)
    trial_frames: int | None = _measure("Frames per trial. By default, as many as the event lasts.")

    denoise: Literal["none", "wang", "takagi", "takagi-rest"] | None = _cleaning(
        "A preset for the settings below. Those given explicitly take its place; 0 turns one off."
    )
    drop_volumes: int | None = _cleaning("Frames to drop from the start of each run.")
    smoothing: float | None = _cleaning("Gaussian FWHM in millimetres, for NIfTI images.")
    detrend: bool | None = _cleaning("Remove a linear trend.")
    high_pass: float | None = _cleaning("Remove frequencies below this, in Hz.")
    low_pass: float | None = _cleaning("Remove frequencies above this, in Hz.")
    motion_terms: Literal[0, 6, 24] | None = _cleaning(
        "Regress out 6 motion parameters, or Friston's 24 terms."
    )
    tissue_signals: bool | None = _cleaning("Regress out the mean white-matter and CSF signals.")
    erode_white: bool | None = _cleaning("Erode the white-matter mask by one voxel.")
    global_signal: bool | None = _cleaning("Regress out the mean signal of the brain.")
    compcor: int | None = _cleaning("Regress out this many anatomical CompCor components.")
    displacement: Literal["power", "jenkinson"] | None = _cleaning(
        "Whose framewise displacement (default: power)."
    )
    scrub: float | None = _cleaning("Cut frames displaced by more than this many millimetres.")
    scrub_before: int = _cleaning("Frames also cut before each of those.", 1)
    scrub_after: int = _cleaning("Frames also cut after each of those.", 2)

    motion: str | None = _sidecars(
        "Motion parameters, relative to the run's folder, with any of {name}, {subject} and *; or none."
    )
    motion_format: Literal["spm", "fsl", "hcp"] | None = _sidecars("The program that wrote them.")
    events: str | None = _sidecars("The events table, likewise, or a BIDS folder that holds them all.")
    white_mask: str | None = _sidecars("A white-matter mask or probability map, likewise.")
    csf_mask: str | None = _sidecars("A CSF mask or probability map, likewise.")
    brain_mask: str | None = _sidecars("A brain mask for the global signal, likewise.")

    max_mean_fd: float | None = _exclusion("Leave out runs with a higher mean displacement, in millimetres.")
    max_motion: float | None = _exclusion("Leave out runs that move further, in millimetres or degrees.")
    min_frames: int | None = _exclusion("Leave out runs with fewer frames kept.")
    exclude: Words = _exclusion("Leave out these subjects.", ())
    skip_unreadable: bool = _exclusion("Leave out files that cannot be read, and list them.", False)

    def resolved(self) -> "Options":
        """With the preset filled in, and checked for settings that contradict each other."""
        preset = PRESETS[self.denoise or "none"]
        options = replace(
            self, **{name: value for name, value in preset.items() if getattr(self, name) is None}
        )
        for name, value in vars(options).items():
            if isinstance(value, int | float) and (value < 0 or (value == 0 and name in _POSITIVE)):
                raise InputError(f"{flag(name)} is {value}, but must be above zero.")
        if options.high_pass and options.low_pass and options.high_pass >= options.low_pass:
            raise InputError(
                f"--high-pass ({options.high_pass} Hz) is the band's lower end, so it must be below "
                f"--low-pass ({options.low_pass} Hz)."
            )
        if self.append and self.overwrite:
            raise InputError("Give --append or --overwrite, not both.")
        if self.trials and self.repeats in ("combine", "combine-runs"):
            raise InputError(
                f"--trials keeps every trial apart, so it cannot go with --repeats {self.repeats}."
            )
        if not self.trials and (self.trial_types or self.trial_frames or self.events):
            raise InputError("--events, --trial-types and --trial-frames need --trials.")
        return options

    def changed(self, *groups: str) -> dict[str, Any]:
        """The settings in these groups that are in force and differ from their defaults."""
        return {
            each.name: value
            for each in fields(self)
            if each.metadata["group"] in groups
            and (value := getattr(self, each.name)) != each.default
            and (value or each.default)
        }

    @property
    def processing(self) -> dict[str, Any]:
        """What is done to series, beyond a plain Pearson correlation."""
        settings = self.changed("connectivity", "denoising")
        return {name: value for name, value in settings.items() if name != "denoise"}

    @property
    def needs_series(self) -> list[str]:
        return [name for name in self.processing if name != "displacement"]


_POSITIVE = {"tr", "concatenated_runs", "max_mean_fd", "max_motion"}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def several(given: Any) -> list[Any]:
    """A setting that takes one value or many, as a list."""
    return list(given) if isinstance(given, list | tuple) else [given]


def words(given: Words) -> list[str]:
    return [str(word) for word in several(given)]


def resolve_paths(settings: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """A job file's settings, with its paths taken as relative to `base`."""
    resolved = dict(settings)
    for name, value in settings.items():
        if value and name in ("paths", "phenotypes"):
            resolved[name] = [str(base / Path(str(path)).expanduser()) for path in several(value)]
        elif value and name in ("output", "order", "nodes"):
            resolved[name] = str(base / Path(str(value)).expanduser())
        elif value and name in ("atlas", "events", "white_mask", "csf_mask", "brain_mask"):
            # These may instead be a name, or a pattern that is relative to each run.
            resolved[name] = str(base / str(value)) if (base / str(value)).exists() else value
    return resolved
