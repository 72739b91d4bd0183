"""The observations that an analysis uses, and a record of those it leaves out."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.cohort import schema
from hpccpm.errors import InputError, some, suggestion, warn
from hpccpm.kernels.edges import count_missing
from hpccpm.kernels.scoring import adjusted, make_nuisance
from hpccpm.sampling import families
from hpccpm.sampling.filters import matches

MAX_MISSING_SHARE = 0.2
INCOMPLETE = f"over {MAX_MISSING_SHARE:.0%} of edges missing"
MIN_OBSERVATIONS = 5


@dataclass(frozen=True)
class Sample:
    """Arrays are over the observations kept, unless their name says otherwise."""

    name: str
    rows: np.ndarray
    """Positions in the cohort."""
    target: np.ndarray
    """Text is coded 0 and 1, in sorted order."""
    classes: tuple[Any, Any] | None
    """The target's two values in sorted order, if it has only two."""
    subject_ids: np.ndarray
    subject: np.ndarray
    """Numbered from 0, as are `family`, `site` and `task_block`."""
    family: np.ndarray
    """A subject with no known relatives is a family of one."""
    role: list[str]
    site: np.ndarray | None
    site_names: np.ndarray
    covariates: np.ndarray | None
    """(observation, term), with categories as indicator columns"""
    task_block: np.ndarray | None
    cohort_family: np.ndarray
    """(cohort's observation)"""
    excluded: pd.DataFrame
    """`row`, `subject` and `reason` for each observation left out."""
    notes: list[str]


def prepare_sample(
    cohort: xr.Dataset,
    target: str,
    *,
    cv: Any = None,
    covariates: Sequence[str] = (),
    categorical: Sequence[str] = (),
    where: Mapping[str, Any] | None = None,
    outlier_sd: float | None = None,
    transform: str | None = None,
    parents: Sequence[str] = (),
    zygosity: Sequence[str] = (),
    task_block: Sequence[str] = (),
    fc: np.ndarray | None = None,
    unusable: Sequence[tuple[str, np.ndarray]] = (),
) -> Sample:
    """`fc` is the (observation, edge) array that is analysed, where that is not the cohort's own.

    `unusable` holds further reasons to leave observations out, each with its mask.
    """
    schema.check_cohort(cohort)
    for name in set(categorical) - set(covariates):
        raise InputError(f"categorical: {name!r} is not among the covariates. {suggestion(name, covariates)}")
    if target in covariates:
        raise InputError(f"{target!r} is both the target and a covariate. Remove it from the covariates.")
    left_out = [cv] if isinstance(cv, str) and cv != "loo" else []
    family_names = [*filter(None, [schema.family_column(cohort)]), *parents]
    site_name = schema.site_column(cohort) or next(filter(schema.looks_like_site, left_out), None)
    required = [target, *covariates, *filter(None, [site_name]), *left_out, *parents, *task_block]
    columns = {name: schema.phenotype(cohort, name) for name in [*required, *family_names, *zygosity]}
    if zygosity and not family_names:
        raise InputError("zygosity needs families: give `parents`, or declare the cohort's family column.")
    status = families.read_zygosity([columns[name] for name in zygosity]) if zygosity else None
    subject_ids = cohort["subject"].values.astype(str)

    tests = [
        (f"filtered out by {name}", ~matches(schema.phenotype(cohort, name), condition))
        for name, condition in (where or {}).items()
    ]
    tests += unusable
    tests += [(f"no {name}", columns[name].isna()) for name in required]
    tests += [("no zygosity", status.isna())] if status is not None else []
    missing, infinite = count_missing(fc := cohort["fc"].values if fc is None else fc)
    tests += [(INCOMPLETE, missing > MAX_MISSING_SHARE * fc.shape[1])]
    reason = np.select([np.asarray(test) for _, test in tests], [why for why, _ in tests], "").astype(object)
    for name, bad in [
        ("connectivity", infinite > 0),
        *((name, columns[name].isin([np.inf, -np.inf])) for name in required),
    ]:
        if (bad := np.asarray(bad) & (reason == "")).any():
            raise InputError(
                f"{name} is infinite for {some(subject_ids[bad])}. Correct it, or make it missing."
            )
    if outlier_sd is not None:
        values = _numbers(columns[target][reason == ""], "outlier_sd")
        reason[values.index[(values - values.mean()).abs() > outlier_sd * values.std()]] = (
            f"{target} beyond {outlier_sd:g} SD"
        )
    rows, dropped = np.flatnonzero(reason == ""), np.flatnonzero(reason != "")
    excluded = pd.DataFrame({"row": dropped, "subject": subject_ids[dropped], "reason": reason[dropped]})
    tally = ", ".join(f"{count} ({why})" for why, count in excluded["reason"].value_counts().items())
    if len(rows) < MIN_OBSERVATIONS:
        raise InputError(
            f"Only {len(rows)} observations are left for {target!r}, too few. Left out: {tally or 'none'}."
        )
    notes = [f"Observations left out for {target}: {tally}."] if tally else []

    kept = {name: column.iloc[rows] for name, column in columns.items()}
    values, classes = _read_target(kept[target], transform, notes)
    all_subjects = pd.factorize(subject_ids)[0]
    cohort_family = families.link(all_subjects, [columns[name] for name in family_names])
    subject, family = (pd.factorize(codes[rows])[0] for codes in (all_subjects, cohort_family))
    site, site_names = pd.factorize(kept[site_name], sort=True) if site_name else (None, [])
    terms = _covariate_terms([kept[name] for name in covariates], categorical)
    if terms is not None and not adjusted(values, make_nuisance(len(rows), None, terms)).any():
        raise InputError(
            f"The covariates ({some(covariates)}) explain all of {target!r}, so nothing is left to predict."
        )
    _warn_of_undeclared(cohort, rows, site_name is None, not family_names, [target, *covariates], notes)
    blocks = pd.DataFrame({"": subject, **{name: kept[name].to_numpy() for name in task_block}})
    return Sample(
        name=target,
        rows=rows,
        target=values,
        classes=classes,
        subject_ids=subject_ids[rows],
        subject=subject,
        family=family,
        role=families.roles(
            family, subject, [kept[name] for name in parents], None if status is None else status.iloc[rows]
        ),
        site=site,
        site_names=np.array(list(map(label, site_names)), str),
        covariates=terms,
        task_block=blocks.groupby(list(blocks)).ngroup().to_numpy() if task_block else None,
        cohort_family=cohort_family,
        excluded=excluded,
        notes=notes,
    )


def label(value: object) -> str:
    """A code as it was typed, although a missing value has made its column floats."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _numbers(column: pd.Series, purpose: str) -> pd.Series:
    if column.dtype.kind not in "iuf":
        raise InputError(f"{purpose} needs numbers, but {column.name!r} holds text: {_words(column)}.")
    return column.astype(np.float64)


def _words(column: pd.Series) -> str:
    return (
        some(map(repr, column[pd.to_numeric(column, errors="coerce").isna()].unique()))
        or "digits saved as text"
    )


def _read_target(column: pd.Series, transform: str | None, notes: list[str]) -> tuple[np.ndarray, Any]:
    levels = sorted(column.unique().tolist(), key=None if column.dtype.kind in "iuf" else str)
    if len(levels) == 1:
        raise InputError(
            f"{column.name!r} is {levels[0]!r} in every observation, so there is nothing to predict."
        )
    classes = tuple(levels) if len(levels) == 2 else None
    if column.dtype.kind not in "iuf" and not transform:
        if classes is None:
            raise InputError(
                f"{column.name!r} has {len(levels)} different values and holds text ({_words(column)}). "
                "A target must be numbers, or two groups: correct it, or choose two with `where`."
            )
        return (column == levels[1]).to_numpy(np.float64), classes
    values = _numbers(column, "A transform").to_numpy()
    if transform in ("reciprocal", "log", "box-cox") and values.min() <= 0:
        raise InputError(
            f"The {transform} transform needs values above 0, but {column.name!r} has {values.min():g}."
        )
    if transform == "reciprocal":
        notes.append(f"The reciprocal reverses direction: the negative network rises with {column.name}.")
    return 1 / values if transform == "reciprocal" else np.log(
        values
    ) if transform == "log" else values, classes


def _covariate_terms(columns: list[pd.Series], categorical: Sequence[str]) -> np.ndarray | None:
    terms = []
    for column in columns:
        name = str(column.name)
        if column.dtype.kind in "iuf" and name not in categorical and not schema.looks_like_site(name):
            terms.append(column.to_numpy(np.float64)[:, None])
            continue
        numeric_share = pd.to_numeric(column, errors="coerce").notna().mean()
        if column.dtype.kind not in "iuf" and name not in categorical and numeric_share > 0.5:
            raise InputError(
                f"Covariate {name!r} is mostly numbers, but holds text: {_words(column)}. "
                "Correct it, or list it under `categorical`."
            )
        if column.nunique() > len(column) / 2:
            raise InputError(
                f"Covariate {name!r} has {column.nunique()} categories in {len(column)} observations."
            )
        terms.append(pd.get_dummies(column).to_numpy(np.float64))
    return np.hstack(terms) if terms else None


def _warn_of_undeclared(
    cohort: xr.Dataset, rows: np.ndarray, no_site: bool, no_family: bool, in_use: list[str], notes: list[str]
) -> None:
    for name in map(str, cohort.variables):
        is_site = no_site and schema.looks_like_site(name)
        if name in in_use or cohort[name].dims != ("observation",):
            continue
        if is_site or (no_family and schema.looks_like_family(name)):
            values = pd.Series(cohort[name].values[rows]).dropna()
            if 1 < values.nunique() < len(values):
                kind = "site" if is_site else "family"
                notes.append(
                    f"{name!r} looks like a {kind} but is not the cohort's {kind}_column, "
                    "so it is not allowed for."
                )
                warn(notes[-1])


def normality(values: np.ndarray) -> tuple[float, float]:
    """Shapiro and Wilk's p-value, and the skewness."""
    from scipy import stats

    with warnings.catch_warnings(action="ignore"):  # Its p-value is only approximate beyond 5,000 values.
        standard = stats.zscore(values)
        return float(stats.shapiro(standard).pvalue), float(np.mean(standard**3))
