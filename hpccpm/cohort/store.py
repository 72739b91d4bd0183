"""The cohort on disk: a Zarr store that is either whole or absent."""

import glob
import json
import os
import shutil
import warnings
from math import ceil, prod
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from xarray.backends import ZarrBackendEntrypoint

from hpccpm.cohort.chunks import ChunkReader, is_plain, lazy_variable
from hpccpm.cohort.schema import TILE, check_cohort, escape, tiles
from hpccpm.errors import InputError

FORMAT_VERSION = 1
_VERSION_KEY = "hpccpm_cohort_format"
_NAMES_KEY = "variable_names"
_FLAT_CHUNKS = {"name": "default", "separator": "."}


def _format_version(path: Path) -> int | None:
    try:
        return json.loads((path / "zarr.json").read_bytes())["attributes"][_VERSION_KEY]
    except (OSError, ValueError, KeyError):
        return None


def check_destination(path: Path, overwrite: bool) -> None:
    """Only a cohort store is ever replaced, and only on request."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if _format_version(path) is None:
        raise InputError(f"{path} exists and is not a cohort store. Choose another path.")
    if not overwrite:
        raise InputError(f"{path} already holds a cohort. Choose another path, or use --overwrite.")


def open_cohort(path: Path | str) -> xr.Dataset:
    """Open a cohort store. Phenotypes are read now, and connectivity when it is first used."""
    path = Path(path).expanduser()
    version = _format_version(path)
    if version is None:
        problem = "is not a cohort store" if path.exists() else "does not exist"
        for old in path.parent.glob(f".{glob.escape(path.name)}.*.replaced"):
            raise InputError(
                f"{path} was being replaced when the program stopped. Rename {old} to get it back."
            )
        raise InputError(f"{path} {problem}. Make one with `hpccpm ingest` or hpccpm.save_cohort.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, which needs a newer hpccpm. Upgrade it.")
    arrays = (json.loads((path / "zarr.json").read_bytes()).get("consolidated_metadata") or {}).get(
        "metadata", {}
    )
    _check_chunks(path, arrays)
    cohort = xr.open_dataset(path.absolute(), engine=ZarrBackendEntrypoint, chunks=None)
    if is_plain(arrays.get("fc", {})):
        fc = cohort["fc"].variable
        cohort["fc"] = lazy_variable(ChunkReader(path.absolute() / "fc", fc.shape, fc.encoding["chunks"]))
    for name, variable in cohort.variables.items():
        if name == "fc" or name in cohort.indexes:
            continue
        if variable.load().dtype.kind in "OTU":
            text = variable.values.astype(object)
            variable.values = np.where(text == "", np.nan, text)
    check_cohort(cohort)
    names = {stored: name for stored, name in cohort.attrs.pop(_NAMES_KEY, []) if stored in cohort}
    ordered = cohort[list(dict.fromkeys([*names, *cohort.variables]))]
    return ordered.rename_vars({stored: name for stored, name in names.items() if name != stored})


def _check_chunks(path: Path, arrays: dict[str, Any]) -> None:
    """Zarr reads an absent chunk as missing values, which would hide an interrupted copy."""
    for name, array in arrays.items():
        if array["chunk_key_encoding"]["configuration"]["separator"] != ".":
            continue  # Written by another program, which may leave empty chunks out.
        chunk = array["chunk_grid"]["configuration"]["chunk_shape"]
        expected = prod(ceil(size / step) for size, step in zip(array["shape"], chunk, strict=True))
        sizes = [file.stat().st_size for file in (path / name).glob("c*")]
        if (
            len(sizes) < expected
            or not all(sizes)
            or (name == "fc" and is_plain(array) and min(sizes) < 4 * prod(chunk))
        ):
            raise InputError(f"{path} is damaged: part of {name!r} is gone. Copy or ingest it again.")


def save_cohort(cohort: xr.Dataset, path: Path | str, overwrite: bool = False) -> None:
    """Write a cohort as a Zarr store, one chunk at a time."""
    check_cohort(cohort)
    path = Path(path).expanduser().resolve()
    check_destination(path, overwrite)
    partial, old = (path.with_name(f".{path.name}.{uuid4().hex}.{role}") for role in ("partial", "replaced"))
    try:
        partial.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    try:
        _write(cohort, partial)
        if path.exists():
            path.rename(old)
        partial.rename(path)
        for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 32}.partial"):
            shutil.rmtree(abandoned, ignore_errors=True)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in partial, old:
            shutil.rmtree(leftover, ignore_errors=True)


def _storable(cohort: xr.Dataset) -> xr.Dataset:
    rest = cohort.drop_vars("fc").drop_encoding().assign_attrs({_VERSION_KEY: FORMAT_VERSION})
    for name, variable in list(rest.variables.items()):
        if variable.dtype.kind in "OTU":
            text = np.where(pd.isna(variable.values), "", variable.values.astype(object)).astype(str)
            rest[name] = variable.copy(data=text.astype(object))
    names: dict[str, str] = {}
    taken = {"fc", *(str(name).casefold() for name in rest.coords)}
    for name in map(str, rest.variables):
        # A variable that the user assigned may have any name. Those that came escaped keep theirs.
        stored = "%".join(map(escape, name.split("%")))
        # Some file systems ignore letter case, and HCP has a `Subject`.
        while name in rest.data_vars and stored.casefold() in taken:
            stored += "_"
        names[name] = stored
        taken.add(stored.casefold())
    order = [["fc", "fc"], *([stored, name] for name, stored in names.items())]
    return rest.rename_vars({name: stored for name, stored in names.items() if name != stored}).assign_attrs(
        {_NAMES_KEY: order}
    )


def _write(cohort: xr.Dataset, path: Path) -> None:
    rest, fc = _storable(cohort), cohort["fc"].variable
    encoding = {
        name: {"chunks": variable.shape, "chunk_key_encoding": _FLAT_CHUNKS}
        for name, variable in rest.variables.items()
    }
    with zarr.config.set({"array.write_empty_chunks": True}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        rest.to_zarr(
            path, mode="w", zarr_format=3, consolidated=False, encoding=encoding, write_empty_chunks=True
        )
        # Connectivity is close to noise: compression would save a tenth, and triple the time to read it.
        array = zarr.open_group(path).create_array(
            "fc",
            shape=fc.shape,
            dtype="float32",
            chunks=tuple(min(size, TILE) for size in fc.shape),
            compressors=None,
            fill_value=np.nan,
            dimension_names=["observation", "edge"],
            chunk_key_encoding=_FLAT_CHUNKS,  # type: ignore[arg-type]
        )
        for tile in tiles(fc.shape):
            array[tile] = fc[tile].values
        zarr.consolidate_metadata(path)
    for file in path.rglob("*"):
        descriptor = os.open(file, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
