"""Reading a network from a mask, a file or an earlier result, and keeping it off its own subjects."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import PlainValidator

from hpccpm.analyses.identity import FAMILY_ID, PROBE, family_ids, same_connectivity
from hpccpm.analyses.masks import SIGNS, all_edges, check_labels, read_masks, read_one_sign
from hpccpm.cohort.schema import edge_nodes, node_table
from hpccpm.errors import InputError, some
from hpccpm.ingestion.ids import id_key
from hpccpm.settings import FROM_STEP_OR_FILE

_MILLIMETRES_APART = 5
"""Centres of one parcel move less than this between templates and resolutions."""


def _network_setting(value: Any) -> Any:
    if isinstance(value, Mapping) and not isinstance(value, xr.Dataset):
        if not value or not set(value) <= set(SIGNS):
            raise ValueError("a pair of masks has the keys 'positive' and 'negative'")
    elif not isinstance(value, xr.Dataset | xr.DataArray | np.ndarray | pd.DataFrame | str | Path | list):
        raise ValueError("it should be a mask, a file holding one, or an earlier result")
    return value


def _result_setting(value: Any) -> Any:
    if not isinstance(value, xr.Dataset | str | Path):
        raise ValueError("it should be an earlier result, or its folder")
    return value


NetworkSetting = Annotated[Any, PlainValidator(_network_setting), FROM_STEP_OR_FILE]
"""A mask over edges or nodes, a file holding one, `{positive: ..., negative: ...}`, or a result."""
ResultSetting = Annotated[Any, PlainValidator(_result_setting), FROM_STEP_OR_FILE]


@dataclass(frozen=True, eq=False)
class Network:
    """Masks over a cohort's edges. Those of a mask without signs count as positive."""

    positive: np.ndarray
    negative: np.ndarray
    subjects: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    """Whom it was selected on, where that is known."""
    target: str | None = None
    probe: xr.DataArray | None = None
    """What those subjects' scans are recognised by."""
    families: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    absent: int = 0
    """How many of its edges the cohort does not hold."""

    @property
    def edges(self) -> np.ndarray:
        return self.positive | self.negative


def read_result(source: xr.Dataset | str | Path) -> xr.Dataset:
    """A result, given itself, its store or its output folder."""
    if isinstance(source, xr.Dataset):
        result, name = source, "This Dataset"
    elif isinstance(source, str | Path):
        folder, name = Path(source).expanduser(), str(source)
        stores = [path for path in (folder / "result.zarr", folder) if (path / "zarr.json").is_file()]
        if not stores:
            raise InputError(f"{source} holds no result.zarr. Give the output folder of a finished job.")
        result = xr.open_dataset(stores[0], engine="zarr", consolidated=False)
    else:
        raise InputError(f"Expected a result or its folder, but got a {type(source).__name__}.")
    if "analysis" not in result.attrs:
        raise InputError(f"{name} is not the result of an analysis. Give what hpccpm.cpm returned or wrote.")
    return result.load()


def target_name(result: xr.Dataset) -> str | None:
    """The result's target, which may have been chosen from several with `.sel`."""
    return str(result["target"].item()) if "target" in result.coords else result.attrs.get("target")


def one_target(result: xr.Dataset, target: str | None) -> xr.Dataset:
    """Of a result for several targets, the part for this one."""
    if "target" not in result.dims:
        return result
    names = list(result["target"].values)
    if len(names) > 1 and target not in names:
        raise InputError(f"The result has several targets ({some(names)}). Name one of them as `target`.")
    return result.sel(target=target if len(names) > 1 else names[0])


def is_result(setting: Any) -> bool:
    return isinstance(setting, xr.Dataset) or (
        isinstance(setting, str | Path) and Path(setting).expanduser().is_dir()
    )


def read_network(setting: Any, cohort: xr.Dataset, variable: str = "common_network") -> Network:
    """The network that a setting names, over the cohort's edges. Of a result, it is `variable`."""
    origin: dict[str, Any] = {}
    if is_result(setting):
        result = read_result(setting)
        masks, origin = _from_result(result, cohort, variable), _origin(result)
    elif isinstance(setting, Mapping):
        masks = np.zeros((2, all_edges(cohort)), bool)
        for sign, source in _network_setting(setting).items():
            if is_result(source):
                raise InputError(f"{sign!r} should be a mask or a file. Give a result whole, not in a pair.")
            masks[SIGNS.index(sign)] = read_one_sign(source, cohort, sign)
    else:
        masks = read_masks(setting, cohort)
    for source in setting.values() if isinstance(setting, Mapping) and not origin else [setting]:
        if isinstance(source, xr.DataArray) and "selected_on" in source.attrs:
            origin = {
                "subjects": np.append(origin.get("subjects", []), source.attrs["selected_on"]).astype(object)
            }
    if both := int(masks.all(axis=0).sum()):
        raise InputError(f"{both:,} edges are in both the positive and the negative mask. Check the pair.")
    positive, negative = held = masks[:, cohort["edge"].values]
    return Network(positive, negative, absent=int(masks.sum() - held.sum()), **origin)


def refuse_circular(
    network: Network,
    subjects: Iterable[object],
    allow_circular: bool,
    *,
    cohort: xr.Dataset | None = None,
    separate_ids: bool = False,
) -> list[str]:
    """Refuse to score a network on subjects that it was selected on. If that is allowed, return a note.

    `cohort` holds one observation for each of `subjects`, and lets a scan be recognised under another ID.
    With `separate_ids`, equal IDs do not mean the same person.
    """
    ids = np.array([str(subject) for subject in subjects], object)
    known = set() if separate_ids else {id_key(str(subject)) for subject in network.subjects}
    by_id = np.array([id_key(subject) in known for subject in ids], bool)
    twin = np.full(len(ids), -1)
    if cohort is not None and network.probe is not None:
        twin = same_connectivity(network.probe, cohort)
    shared = {
        ids[row]: ids[row] if by_id[row] else f"{ids[row]} (the same scan as {network.subjects[twin[row]]})"
        for row in np.flatnonzero(by_id | (twin >= 0))
    }
    whom = ""
    if not shared and cohort is not None and not separate_ids:
        families = {id_key(family) for family in network.families if family}
        pairs = zip(ids, family_ids(cohort), strict=True)
        shared = {subject: subject for subject, family in pairs if id_key(family) in families}
        whom = "relatives of "
    if not shared:
        return []
    found = f"selected on {whom}{len(shared):,} of the {len(set(ids)):,} subjects"
    if allow_circular:
        return [f"Circular: the network was {found} scored here, so scores and p-values overstate it."]
    advice = "Leave them out, or set allow_circular to describe the fit without testing it."
    if cohort is not None and (twin < 0).all():
        advice += " If these are different people who were given the same IDs, set separate_ids."
    raise InputError(
        f"The network was {found} to be scored: {some(shared.values())}. "
        f"Even edges of pure noise score well on the subjects that chose them. {advice}"
    )


def check_same_nodes(result: xr.Dataset, cohort: xr.Dataset) -> None:
    """Refuse another atlas or node order. Labels that merely count say nothing about either."""
    theirs, ours = node_table(result), node_table(cohort)
    check_labels(list(theirs["label"]), list(ours["label"]), "The network")
    for name in theirs.columns.intersection(ours.columns).drop("label"):
        first, second = theirs[name], ours[name]
        if name in ("x", "y", "z") and first.dtype.kind in "iuf" and second.dtype.kind in "iuf":
            differs = (first - second).abs() > _MILLIMETRES_APART
        elif name in ("lobe", "hemisphere"):
            # Spellings may differ, as R and right do, but each must stand for one of the other table's.
            differs = pd.Series(first.factorize()[0] != second.factorize()[0])
        else:
            continue
        if differs.any():
            node = int(differs.argmax())
            raise InputError(
                f"The network is of another atlas or node order: node {node + 1} has {name} {first[node]} "
                f"there, but {second[node]} in this cohort. Ingest both with the same atlas."
            )


def _from_result(result: xr.Dataset, cohort: xr.Dataset, variable: str) -> np.ndarray:
    if variable not in result:
        raise InputError(f"A result of {result.attrs['analysis']} defines no network. Give one of cpm.")
    network = result[variable]
    if extra := set(network.dims) - {"network", "edge"}:
        raise InputError(f"The result has a network for each {some(extra)}. Choose one with `.sel`.")
    edge_nodes(cohort)
    check_same_nodes(result, cohort)
    masks = np.zeros((2, all_edges(cohort)), bool)
    masks[:, result["edge"].values] = network.sel(network=list(SIGNS)).transpose("network", "edge").values
    return masks


def _origin(result: xr.Dataset) -> dict[str, Any]:
    return {
        "subjects": result["subject"].values.astype(object),
        "target": target_name(result),
        "probe": result.get(PROBE),
        "families": np.asarray(result.get(FAMILY_ID, []), object),
    }
