"""Choosing, among everything in a folder, the files that hold connectivity, series or images."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from hpccpm.errors import InputError, some
from hpccpm.ingestion.ids import REPEAT, stem
from hpccpm.ingestion.options import Options, several, words

IDENTITY = ("sub", "ses", "task", "acq", "dir", "run")
"""The BIDS entities that tell one scan from another. The rest tell versions of one scan apart."""
_DATA = re.compile(r"\.(1d|csv|tsv|txt|dat|npy|npz|mat|nii|nii\.gz)$", re.I)
_NOT_DATA = re.compile(
    r"^(readme|license|changes|participants\.|subjectids|rp_|movement_|~\$)"
    r"|(^|_|desc-)(confounds|regressors|motion|moest|outliers|events|scans|sessions|mask|dseg|probseg|t[12]w|boldref|sbref)[_.]"
    r"|\.(dlabel|dscalar|pscalar)\.nii$",
    re.I,
)
_HCP_RUN = r"MNINonLinear/Results/([^/]+)/\1"
# In order of preference: what the pipeline computed last comes first.
_PRODUCERS = (
    ("XCP-D matrices", "matrix", r"pearsoncorrelation_(relmat|conmat)\.tsv$"),
    ("XCP-D matrices", "matrix", r"/sub-[^/]*\.pconn\.nii$"),
    ("HCP netmats", "matrix", r"/netmats\d\.txt$"),
    ("CONN results", "matrix", r"/resultsROI_Condition\d+\.mat$"),
    ("CONN results", "matrix", r"/resultsROI_Subject\d+_Condition\d+\.mat$"),
    ("XCP-D series", "series", r"/sub-[^/]*_(atlas|seg)-[^/]*_timeseries\.tsv$"),
    ("XCP-D series", "series", r"/sub-[^/]*\.ptseries\.nii$"),
    ("HCP node series", "series", r"/node_timeseries/[^/]+/[^/]+\.txt$"),
    ("fMRIPrep images", "volume", r"_(desc-preproc_bold|bold_space-[^_/]+_preproc)\.nii(\.gz)?$"),
    ("fMRIPrep surfaces", "surface", r"_bold\.dtseries\.nii$"),
    ("HCP images", "volume", _HCP_RUN + r"_hp\d+_clean\.nii\.gz$"),
    ("HCP images", "volume", _HCP_RUN + r"\.nii\.gz$"),
    ("HCP surfaces", "surface", _HCP_RUN + r"_Atlas_MSMAll_hp\d+_clean\.dtseries\.nii$"),
    ("HCP surfaces", "surface", _HCP_RUN + r"_Atlas_hp\d+_clean\.dtseries\.nii$"),
    ("HCP surfaces", "surface", _HCP_RUN + r"_Atlas_MSMAll\.dtseries\.nii$"),
    ("HCP surfaces", "surface", _HCP_RUN + r"_Atlas\.dtseries\.nii$"),
)


def is_image(path: Path) -> bool:
    return bool(re.search(r"(?<!\.pconn)(?<!\.ptseries)\.nii(\.gz)?$", path.name, re.I))


def entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_.]+)", stem(path)))


def repeat_labels(path: Path, depth: int) -> dict[str, str]:
    """The session, task and run that a path names."""
    if hcp := re.fullmatch(r"[rt]fMRI_([A-Za-z]+?)(\d*)_(?:7T_)?(LR|RL|AP|PA)", path.parent.name):
        return {"task": hcp[1], "run": f"{hcp[2]}{hcp[3]}"}
    if conn := re.search(r"_(Condition\d+)\.mat$", path.name):
        return {"task": conn[1]}
    found = REPEAT.findall("/".join(path.parts[-depth - 1 :]))
    named = {(key or bare_key).lower()[:3]: value or number for key, value, bare_key, number in found}
    run = "_".join(named[key] for key in ("acq", "dir", "run") if key in named)
    labels = {"session": named.get("ses"), "task": named.get("tas"), "run": run}
    return {name: label for name, label in labels.items() if label}


def _mentions(path: Path, text: str) -> bool:
    if glob.has_magic(text):
        return fnmatch(path.as_posix(), f"*{text}")
    start, end = (r"(?<![^\W_])" * text[:1].isalnum()), (r"(?![^\W_])" * text[-1:].isalnum())
    return bool(re.search(start + re.escape(text) + end, path.as_posix()))


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(
            name for name in folders if not re.match(r"\.|__MACOSX|sourcedata$|.*\.zarr", name)
        )
        yield from (Path(parent, name) for name in sorted(names) if name[0] != "." and _DATA.search(name))


def find_files(
    paths: Sequence[Path | str], options: Options, atlas_space: str | None, note: Callable[[str], None]
) -> tuple[list[Path], int, str]:
    """The files to read, how many folders above a file may name its subject, and what the files are."""
    named, walked, depth = [], [], 1
    for given in paths:
        path = Path(os.path.abspath(Path(given).expanduser()))
        matches = [path] if os.path.lexists(path) else sorted(map(Path, glob.glob(str(path), recursive=True)))
        if not matches:
            raise InputError(f"{given} does not exist.")
        for match in matches:
            inside = list(_walk(match)) if match.is_dir() else []
            named += [] if match.is_dir() else [match]
            walked += inside
            depth = max([depth, *(len(file.parts) - len(match.parts) for file in inside)])
    if len(named) > 1:
        depth = max(depth, *(len(file.parts) - len(Path(os.path.commonpath(named)).parts) for file in named))
    others = [*several(options.phenotypes), options.order, options.nodes, options.atlas]
    others += [options.white_mask, options.csf_mask, options.brain_mask]
    reserved = {Path(os.path.abspath(path)) for path in others if path}
    sidecars = [
        re.sub(r"\{\w+\}", "*", Path(each).name) for each in options.changed("files beside a run").values()
    ]

    def wanted(path: Path) -> bool:
        near = Path(*path.parts[-depth - 1 :])
        included = all(_mentions(near, text) for text in words(options.include))
        return (
            included
            and path not in reserved
            and not any(_mentions(near, text) for text in words(options.ignore))
        )

    candidates = list(filter(wanted, walked))
    kind, files = _by_producer(candidates, options, atlas_space)
    if not kind:
        files = [file for file in files if not _NOT_DATA.search(file.name)]
        files = _one_format(
            [file for file in files if not any(fnmatch(file.name, each) for each in sidecars)], note
        )
    files = _one_version(list(dict.fromkeys([*filter(wanted, named), *files])), options, note)
    if not files:
        filters = " that --include and --ignore allow" if options.include or options.ignore else ""
        raise InputError(f"Found no matrices, series or images{filters} in {some(paths)}.")
    if kind and (bare := sorted(_subject_folders(candidates) - _subject_folders(files))):
        note(f"These subjects have files, but none of the {kind} that were read: {some(bare, 20)}.")
    return files, depth, kind


def _subject_folders(files: list[Path]) -> set[str]:
    pattern = re.compile(r"/(sub-[^/]+(?=/)|[^/]+(?=/MNINonLinear/))")
    return {name for parent in {file.parent for file in files} for name in pattern.findall(f"{parent}/")}


def _by_producer(files: list[Path], options: Options, atlas_space: str | None) -> tuple[str, list[Path]]:
    for name, holds, pattern in _PRODUCERS:
        if holds == "matrix" and options.needs_series:
            continue
        if holds in ("volume", "surface") and holds != (atlas_space or "volume"):
            continue
        if chosen := [file for file in files if re.search(pattern, file.as_posix())]:
            if name == "HCP netmats":
                _check_one({f"{file.parent.name}/{file.name}" for file in chosen}, "kinds of netmats")
            elif name == "HCP node series":
                _check_one({file.parent.name for file in chosen}, "parcellations")
            return name, chosen
    return "", files


def _check_one(found: Collection[str], what: str) -> None:
    if len(found) > 1:
        raise InputError(f"Found several {what}: {some(sorted(found), 12)}. Choose one with --include.")


def _one_format(files: list[Path], note: Callable[[str], None]) -> list[Path]:
    """Text beside images is their motion or notes, and an image beside many tables is their atlas."""
    images = [file for file in files if is_image(file)]
    if images and len(images) < len(files):
        arrays = [file for file in files if not is_image(file)]
        files, passed = (arrays, images) if len(images) == 1 < len(arrays) else (images, arrays)
        note(f"Passed over {len(passed)} files of another kind: {some((file.name for file in passed), 3)}.")
    return files


def _one_version(files: list[Path], options: Options, note: Callable[[str], None]) -> list[Path]:
    """BIDS derivatives hold each scan in several spaces and atlases, whole and in parts."""
    named = {file: found for file in files if "sub" in (found := entities(file))}

    def drop(unwanted: Callable[[dict[str, str]], object]) -> None:
        nonlocal files
        kept = [file for file in files if file not in named or not unwanted(named[file])]
        files = kept or files

    drop(lambda found: re.fullmatch(r"\d+volumes", found.get("desc", "")))
    if any(
        is_image(file) and found.get("space", "T1w") not in ("T1w", "anat") for file, found in named.items()
    ):
        drop(lambda found: found.get("space", "T1w") in ("T1w", "anat", "func", "boldref"))
    versions: dict[str, set[str]] = defaultdict(set)
    for file in files:
        for key, value in named.get(file, {}).items():
            if key in ("atlas", "seg", "space", "res", "den", "desc", "stat", "measure", "echo"):
                versions[key].add(f"{key}-{value}")
    for key, seen in versions.items():
        _check_one(seen, f"values of {key}")

    def scan(found: dict[str, str]) -> tuple[str | None, ...]:
        return tuple(found.get(key) for key in IDENTITY[:4])

    def is_run(found: dict[str, str]) -> bool:
        return "run" in found or "dir" in found

    present = [named[file] for file in files if file in named]
    both = {scan(found) for found in present if is_run(found)} & {
        scan(found) for found in present if not is_run(found)
    }
    if both and ("seg" in versions or "atlas" in versions):
        apart = options.repeats == "separate" or bool(options.needs_series)
        drop(lambda found: scan(found) in both and is_run(found) != apart)
        note(
            "Where runs exist both apart and concatenated, "
            f"the {'separate' if apart else 'concatenated'} ones were used."
        )
    return files
