"""Several tasks' connectomes, side by side, as one predictor per subject."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.cohort.schema import phenotype, variable_name
from hpccpm.errors import InputError, some
from hpccpm.kernels.edges import count_missing
from hpccpm.sampling.filters import matches
from hpccpm.sampling.sample import INCOMPLETE, MAX_MISSING_SHARE

MAX_CONNECTOMES = 50


class Connectomes(NamedTuple):
    cohort: xr.Dataset
    """One observation per subject."""
    rows: np.ndarray
    """Their positions in the cohort that was given."""
    fc: np.ndarray
    """(subject, connectome x edge)"""
    names: list[str]
    unusable: list[tuple[str, np.ndarray]]
    """Reasons to leave subjects out, each with its mask."""


def side_by_side(
    cohort: xr.Dataset, column: str, where: dict[str, Any], targets: Sequence[str], covariates: Sequence[str]
) -> Connectomes:
    """Rows are filtered first. A numeric covariate that differs between connectomes takes its mean."""
    table = pd.DataFrame({"subject": cohort["subject"].values, "connectome": phenotype(cohort, column)})
    kept = table["connectome"].notna()
    for name, condition in where.items():
        kept &= matches(phenotype(cohort, name), condition)
    everyone, table = pd.factorize(table["subject"])[0], table[kept]
    if (twice := table.duplicated()).any():
        raise InputError(
            f"connectomes: {some(table['subject'][twice].unique())} have several observations with the same "
            f"{column!r}. Keep one with `where`, or combine them at ingest."
        )
    subject, connectome = everyone[kept], pd.factorize(table["connectome"], sort=True)
    if not 1 <= len(connectome[1]) <= MAX_CONNECTOMES:
        raise InputError(
            f"connectomes: {column!r} has {len(connectome[1])} values; 1 to {MAX_CONNECTOMES} can be used."
        )
    rows = np.unique(everyone, return_index=True)[1]
    present, first_kept = np.unique(subject, return_index=True)
    rows[present] = table.index[first_kept]
    merged = cohort.isel(observation=rows)
    for name in [*targets, *covariates]:
        values = phenotype(cohort, name)[kept]
        varies, is_number = values.groupby(subject).nunique().max() > 1, values.dtype.kind in "iuf"
        if varies and (name in targets or not is_number):
            raise InputError(
                f"connectomes: {name!r} differs between one subject's observations, but needs one value."
            )
        merged[variable_name(name)] = (
            "observation",
            values.groupby(subject).agg("mean" if varies else "first").reindex(range(len(rows))).to_numpy(),
        )
    fc = np.zeros((len(rows), len(connectome[1]), cohort.sizes["edge"]), np.float32)
    fc[subject, connectome[0]] = cohort["fc"].values[table.index]
    missing = count_missing(fc.reshape(-1, fc.shape[2]))[0].reshape(fc.shape[:2])
    counts = np.bincount(subject, minlength=len(rows))
    unusable = [
        ("filtered out" if where else f"no {column}", counts == 0),
        (f"lacks a {column}", counts < fc.shape[1]),
        (INCOMPLETE, missing.max(axis=1) > MAX_MISSING_SHARE * fc.shape[2]),
    ]
    return Connectomes(merged, rows, fc.reshape(len(rows), -1), list(map(str, connectome[1])), unusable)
