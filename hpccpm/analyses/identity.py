"""Recognising, in another cohort, the scans and the families that a network was selected on."""

import numpy as np
import xarray as xr
from scipy.stats import rankdata

from hpccpm.cohort.schema import family_column, phenotype

PROBE, FAMILY_ID = "probe", "family_id"
_EDGES = 96
_FEWEST_EDGES = 32
_AGREEMENT = 0.998
"""Rounding leaves a scan's rank correlation with itself above this. Two scans of one person are far below."""
_ROWS_AT_ONCE = 1024


def identifiers(cohort: xr.Dataset, rows: np.ndarray) -> dict[str, xr.Variable]:
    """The variables that a result keeps, beside `subject`, so that its observations can be recognised."""
    probe = connectivity_probe(cohort).isel(observation=rows)
    return {
        PROBE: probe.variable,
        "probe_edge": probe["probe_edge"].variable,
        FAMILY_ID: xr.Variable("observation", family_ids(cohort)[rows]),
    }


def family_ids(cohort: xr.Dataset) -> np.ndarray:
    """Each observation's declared family as text, which is empty where there is none."""
    if (column := family_column(cohort)) is None:
        return np.full(cohort.sizes["observation"], "", object)
    return phenotype(cohort, column).map(str, na_action="ignore").fillna("").to_numpy(object)


def connectivity_probe(cohort: xr.Dataset) -> xr.DataArray:
    """Each observation's ranks over a few edges, which neither rounding nor Fisher's transform alters."""
    count = cohort.sizes["edge"]
    columns = np.sort(np.random.default_rng(0).choice(count, min(count, _EDGES), replace=False))
    ranks = _ranks(cohort["fc"].variable[:, columns].values).astype(np.float32)
    return xr.DataArray(ranks, {"probe_edge": cohort["edge"].values[columns]}, ("observation", "probe_edge"))


def same_connectivity(probe: xr.DataArray, cohort: xr.Dataset) -> np.ndarray:
    """For each of the cohort's observations, the probe's row that is the same scan, or -1."""
    _, theirs, ours = np.intersect1d(probe["probe_edge"].values, cohort["edge"].values, return_indices=True)
    found = np.full(cohort.sizes["observation"], -1)
    if len(ours) < _FEWEST_EDGES:
        return found
    known, new = _unit(probe.values[:, theirs]), _unit(cohort["fc"].variable[:, ours].values)
    for start in range(0, len(new), _ROWS_AT_ONCE):
        agreement = new[start : start + _ROWS_AT_ONCE] @ known.T
        matches = agreement.max(axis=1) > _AGREEMENT
        found[start : start + _ROWS_AT_ONCE][matches] = agreement.argmax(axis=1)[matches]
    return found


def _ranks(values: np.ndarray) -> np.ndarray:
    return rankdata(values, axis=1, nan_policy="omit" if np.isnan(values).any() else "propagate")


def _unit(values: np.ndarray) -> np.ndarray:
    ranks = _ranks(values)
    middle = (np.isfinite(ranks).sum(axis=1, keepdims=True) + 1) / 2
    centred = np.nan_to_num(ranks - middle).astype(np.float32)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
