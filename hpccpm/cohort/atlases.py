"""Atlases: by name, from a label image, or from a node table."""

import hashlib
import inspect
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpccpm.cohort.edges import MAX_NODES
from hpccpm.errors import InputError, some, suggestion
from hpccpm.tables import read_table

NILEARN_ATLASES: dict[str, dict[str, Any]] = {
    "aal": {},
    "basc_multiscale_2015": {"resolution": 122},
    "destrieux_2009": {},
    "harvard_oxford": {"atlas_name": "cort-maxprob-thr25-2mm"},
    "juelich": {"atlas_name": "maxprob-thr25-2mm"},
    "pauli_2017": {"atlas_type": "deterministic"},
    "schaefer_2018": {},
    "talairach": {"level_name": "ba"},
    "yeo_2011": {},
}
"""nilearn's atlases of labels, with a choice wherever its fetcher has no default that gives labels."""
_NAME_COLUMNS = ("label", "name", "node", "roi", "region", "parcel", "roiname")
_VALUE_COLUMNS = ("value", "index", "id", "node", "roi", "label", "number")
_MAX_VOXELS = 2**27


@dataclass(frozen=True, eq=False)
class Atlas:
    name: str
    nodes: pd.DataFrame
    """One row per node, with a `label`, and with its `value` in the label image if that is known."""
    space: str | None = None
    """"volume" or "surface", or None for a bare node table."""
    members: Any = None
    """Each voxel's or grayordinate's row in `nodes`, or -1."""
    grid: Any = None
    """The affine of a volume, or the brain models of a surface."""
    is_published: bool = False

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.nodes["label"].to_csv().encode())
        if self.space:
            digest.update(np.ascontiguousarray(self.members).data)
            digest.update(
                np.ascontiguousarray(self.grid if self.space == "volume" else self.grid.vertex).data
            )
        return digest.hexdigest()[:32]


def cache_folder() -> Path:
    """Where downloaded atlases are kept. Compute nodes need to see it, but need no network."""
    import pooch

    return Path(os.environ.get("HPCCPM_CACHE") or pooch.os_cache("hpccpm")).expanduser()


def load_atlas(atlas: str | Path | pd.DataFrame | None, nodes: Path | None = None) -> Atlas:
    """`nodes` is a table that describes a label image's nodes."""
    if isinstance(atlas, pd.DataFrame):
        return Atlas("a node table", _node_table(atlas, "The node table"))
    if atlas is None:
        return load_atlas(Path(str(nodes)))
    path, name = Path(atlas).expanduser(), str(atlas).partition(":")[0].lower()
    if path.is_file():
        if not re.search(r"\.(nii|nii\.gz|mgz|img|hdr)$", path.name, re.IGNORECASE):
            return Atlas(path.name, _node_table(read_table(path), str(path)))
        loaded = _from_image(path, path.name)
        beside = path.with_name(re.sub(r"(\.dlabel)?\.nii(\.gz)?$", ".tsv", path.name))
        nodes = nodes or (beside if "_dseg." in path.name and beside.is_file() else None)
    elif name == "shen268":
        from hpccpm.cohort.shen268 import fetch_shen268

        table, values, affine = fetch_shen268(cache_folder())
        loaded = Atlas(name, table, "volume", values.astype(np.int16) - 1, affine, is_published=True)
    elif name in NILEARN_ATLASES:
        loaded = _from_nilearn(str(atlas))
    else:
        names = suggestion(name, ["shen268", *NILEARN_ATLASES])
        raise InputError(f"The atlas {str(atlas)!r} is neither a file nor a known name. {names}")
    return _described(loaded, _node_table(read_table(nodes), str(nodes)), str(nodes)) if nodes else loaded


def _node_table(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """The user's columns, with `label` and `value` copied from whichever columns play those parts."""
    if any(name is not None and name not in table for name in table.index.names):
        table = table.reset_index()
    table = table.reset_index(drop=True).rename(columns=lambda name: str(name).strip())
    table = table.rename(
        columns=lambda name: name.lower() if name.lower() in ("label", "value", "x", "y", "z") else name
    )
    plain = {re.sub(r"[^a-z]", "", name.lower()): name for name in table}

    def first(candidates: tuple[str, ...], kinds: str) -> pd.Series | None:
        columns = (table[plain[name]] for name in candidates if name in plain)
        return next(
            (each for each in columns if each.dtype.kind in kinds and each.is_unique and each.notna().all()),
            None,
        )

    values = first(_VALUE_COLUMNS, "iu")
    labels = table["label"] if "label" in table else first(_NAME_COLUMNS, "OUT")
    if values is not None and "value" not in table:
        table = table.assign(value=values)
    if labels is None:
        labels = pd.Series(np.arange(1, len(table) + 1)) if values is None else values
    if labels.isna().any() or not labels.is_unique:
        found = some(labels[labels.isna() | labels.duplicated()])
        raise InputError(f"{source} needs a different label for each node, but has {found}.")
    table = table.assign(label=labels.map(str))
    is_background = table["label"].str.fullmatch(r"background|unknown|\?\?\?", case=False)
    return table[~(is_background & (table.get("value", 0) == 0))].reset_index(drop=True)


def _from_image(source: Any, name: str) -> Atlas:
    import nibabel

    try:
        image: Any = nibabel.load(source) if isinstance(source, str | Path) else source
        if np.prod(image.shape, dtype=float) > _MAX_VOXELS:
            raise ValueError(
                f"its header claims shape {image.shape}, past the limit of {_MAX_VOXELS:,} voxels"
            )
        is_surface = isinstance(image, nibabel.Cifti2Image)
        data = np.nan_to_num(
            np.asarray(image.dataobj[0] if is_surface else nibabel.squeeze_image(image).dataobj)
        )
    except Exception as error:  # Each compression and format has its own exceptions.
        raise InputError(f"The atlas {name} cannot be read: {error}.") from None
    whole = np.rint(data).astype(np.int64)
    values = np.setdiff1d(pd.unique(whole.ravel()), [0])
    if (
        not (is_surface or data.ndim == 3)
        or np.abs(data - whole).max() > 1e-3
        or not 2 <= len(values) <= MAX_NODES
    ):
        raise InputError(
            f"The atlas {name} must be one volume of whole-number labels, from 2 to {MAX_NODES:,} of them, "
            "but has "
            f"shape {data.shape} and {len(np.unique(data)):,} different values."
        )
    members = np.where(whole == 0, -1, np.searchsorted(values, whole)).astype(np.int16)
    nodes = pd.DataFrame({"label": values.astype(str).astype(object), "value": values})
    if is_surface:
        names = getattr(image.header.get_axis(0), "label", [{}])[0]
        named = pd.Series(
            [names[value][0] if value in names else str(value) for value in values], dtype=object
        )
        return Atlas(
            name,
            nodes.assign(label=named) if named.is_unique else nodes,
            "surface",
            members,
            image.header.get_axis(1),
        )
    voxels = np.nonzero(members >= 0)
    sizes = np.bincount(members[voxels])
    centres = np.column_stack([np.bincount(members[voxels], axis) / sizes for axis in voxels])
    nodes[["x", "y", "z"]] = nibabel.affines.apply_affine(image.affine, centres).round(2)
    return Atlas(
        name, nodes.assign(hemisphere=np.where(nodes["x"] < 0, "L", "R")), "volume", members, image.affine
    )


def _described(atlas: Atlas, table: pd.DataFrame, source: str) -> Atlas:
    """Add a table's columns to an image's nodes: by value where it has values, and else row by row."""
    if "value" in table:
        if absent := sorted(set(atlas.nodes["value"]) - set(table["value"])):
            raise InputError(f"{source} has no row for the values {some(absent)} of {atlas.name}.")
        table = table.set_index("value", drop=False).loc[atlas.nodes["value"]].reset_index(drop=True)
    elif len(table) != len(atlas.nodes):
        raise InputError(f"{source} has {len(table)} rows, but {atlas.name} has {len(atlas.nodes)} nodes.")
    return replace(atlas, nodes=atlas.nodes.assign(**dict(table.items())))


def _from_nilearn(request: str) -> Atlas:
    """A request is a name with any of its fetcher's keywords: `schaefer_2018:n_rois=200,yeo_networks=17`."""
    import yaml
    from nilearn import datasets

    name, _, given = request.partition(":")
    fetch, keywords = getattr(datasets, f"fetch_atlas_{name.lower()}"), dict(NILEARN_ATLASES[name.lower()])
    known = [
        key for key in inspect.signature(fetch).parameters if key not in ("data_dir", "resume", "verbose")
    ]
    for key, _, value in (pair.partition("=") for pair in given.split(",") if pair):
        if key not in known:
            raise InputError(f"The atlas {name} has no setting {key!r}. {suggestion(key, known)}")
        keywords[key] = yaml.safe_load(value)
    try:
        fetched = fetch(**keywords, data_dir=cache_folder() / "nilearn", verbose=0)
    except (ValueError, TypeError) as error:
        raise InputError(f"The atlas {request} is not one that nilearn has: {error}") from None
    except OSError as error:
        raise offline(request, error) from None
    atlas = replace(_from_image(fetched["maps"], request), is_published=True)
    names = atlas.nodes["value"].map(
        dict(zip(fetched["lut"]["index"].astype(int), fetched["lut"]["name"], strict=True))
    )
    nodes = (
        atlas.nodes.assign(label=names.map(str)) if names.is_unique and names.notna().all() else atlas.nodes
    )
    if name.lower() == "schaefer_2018":
        nodes = nodes.assign(network=nodes["label"].str.split("_").str[2])
    return replace(atlas, nodes=nodes)


def offline(name: str, error: Exception) -> InputError:
    return InputError(
        f"The atlas {name} is not in {cache_folder()} and could not be downloaded ({error}). "
        f"Run `hpccpm atlas {name}` "
        "on a machine with a network, with HPCCPM_CACHE set to a folder that this one shares."
    )
