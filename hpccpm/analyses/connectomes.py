"""Several tasks' connectomes, side by side, as one predictor per subject."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.cohort.schema import phenotype, variable_name
from hpccpm.errors import InputError, some
from hpccpm.sampling.filters import matches

MAX_CONNECTOMES = 50


class Connectomes(NamedTuple):
    cohort: xr.Dataset
    """One observation per subject."""
    rows: np.ndarray
    """Their positions in the cohort that was given."""
    fc: np.ndarray
    """(subject, connectome x edge); wholly missing for a subject who lacks any connectome"""
    names: list[str]


def side_by_side(
    cohort: xr.Dataset, column: str, where: dict[str, Any], targets: Sequence[str], covariates: Sequence[str]
) -> Connectomes:
    """Rows are filtered first. A numeric covariate that differs between connectomes takes its mean."""
    table = pd.DataFrame({"subject": cohort["subject"].values, "connectome": phenotype(cohort, column)})
    kept = table["connectome"].notna()
    for name, condition in where.items():
        kept &= matches(phenotype(cohort, name), condition)
    table = table[kept]
    if (twice := table.duplicated()).any():
        raise InputError(
            f"connectomes: {some(table['subject'][twice].unique())} have several observations with the same "
            f"{column!r}. Keep one with `where`, or combine them at ingest."
        )
    subject, connectome = pd.factorize(table["subject"])[0], pd.factorize(table["connectome"], sort=True)
    if not 1 <= len(connectome[1]) <= MAX_CONNECTOMES:
        raise InputError(
            f"connectomes: {column!r} has {len(connectome[1])} values; 1 to {MAX_CONNECTOMES} can be used."
        )
    rows = table.index[np.unique(subject, return_index=True)[1]].to_numpy()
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
            values.groupby(subject).agg("mean" if varies else "first").to_numpy(),
        )
    fc = np.empty((len(rows), len(connectome[1]), cohort.sizes["edge"]), np.float32)
    fc[subject, connectome[0]] = cohort["fc"].values[table.index]
    fc[np.bincount(subject) < fc.shape[1]] = np.nan
    return Connectomes(merged, rows, fc.reshape(len(rows), -1), list(map(str, connectome[1])))
