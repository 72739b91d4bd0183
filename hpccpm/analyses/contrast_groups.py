"""The subjects who are high on one of two scores alone."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.cohort.schema import phenotype, variable_name
from hpccpm.errors import InputError, some
from hpccpm.sampling.sample import Sample, prepare_sample

MIN_GROUP = 3


def specific_groups(cohort: xr.Dataset, settings: Mapping[str, Any]) -> tuple[Sample, list[float]]:
    """The subjects high on one score alone, with 1 for the first as their target, and each score's cutoff."""
    names = [settings["first"], settings["second"]]
    if names[0] == names[1]:
        raise InputError(f"`first` and `second` are both {names[0]!r}. Name two different scores.")
    common = {
        key: settings[key] for key in ("cv", "covariates", "categorical", "where", "parents", "zygosity")
    }
    each = [prepare_sample(cohort, name, outlier_sd=settings["outlier_sd"], **common) for name in names]
    rows = np.intersect1d(each[0].rows, each[1].rows)
    subjects = pd.Series(cohort["subject"].values[rows])
    if subjects.duplicated().any():
        repeated = some(subjects[subjects.duplicated()].unique())
        raise InputError(f"{repeated} have several observations. Keep one each with `where`.")
    scores = [phenotype(cohort, name).iloc[rows] for name in names]
    for score in scores:
        if score.dtype.kind not in "iuf":
            raise InputError(f"{score.name!r} holds text, but a score must be numbers.")
    cutoffs = [float(score.nlargest(ceil(settings["top"] * len(rows) - 1e-9)).min()) for score in scores]
    one, other = (score.to_numpy() >= cutoff for score, cutoff in zip(scores, cutoffs, strict=True))
    if min(sizes := ((one & ~other).sum(), (other & ~one).sum())) < MIN_GROUP:
        raise InputError(
            f"With top={settings['top']:g}, {sizes[0]} subjects are high on {names[0]!r} alone and "
            f"{sizes[1]} on {names[1]!r} alone. Each group needs {MIN_GROUP}: try a `top` nearer 0.5."
        )
    name, group = f"{names[0]} against {names[1]}", np.full(cohort.sizes["observation"], np.nan)
    group[rows[one != other]] = one[one != other]
    sample = prepare_sample(cohort.assign({variable_name(name): ("observation", group)}), name, **common)
    reason = pd.concat([own.excluded for own in each]).groupby("row")["reason"].first()
    reason = reason.combine_first(pd.Series(np.where(one, "high on both", "high on neither"), rows))
    excluded = sample.excluded.assign(reason=reason[sample.excluded["row"]].to_numpy())
    tally = ", ".join(f"{count} ({why})" for why, count in excluded["reason"].value_counts().items())
    notes = [
        f"High means {names[0]} >= {cutoffs[0]:g}, or {names[1]} >= {cutoffs[1]:g}. "
        f"Left out: {tally or 'none'}."
    ]
    notes += [note for note in sample.notes if not note.startswith("Observations left out")]
    return replace(sample, excluded=excluded, notes=notes), cutoffs
