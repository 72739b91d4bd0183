"""Folds that hold out every observation once per repeat, and never split a subject or a family."""

import heapq
import warnings
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.cohort.schema import phenotype
from hpccpm.errors import InputError, some
from hpccpm.sampling.randomness import random_orders
from hpccpm.sampling.sample import Sample

MIN_SPARE_ROWS = 3
"""Training rows needed beyond one for the mean and one for each covariate."""


@dataclass(frozen=True)
class RandomFolds:
    family: np.ndarray
    count: int
    repeats: int
    seed: int
    stratified: bool

    def __call__(self, target: np.ndarray) -> np.ndarray:
        """Deal families, largest first, each to the fold that has the fewest rows."""
        sizes = np.bincount(self.family)
        level = np.bincount(self.family, target) / sizes if self.stratified else np.zeros(len(sizes))
        fold = np.empty((self.repeats, len(sizes)), np.int64)
        for repeat, order in enumerate(random_orders(self.seed, "folds", range(self.repeats), len(sizes))):
            emptiest = [(0, number) for number in range(self.count)]
            for family in order[np.lexsort((level[order], -sizes[order]))].tolist():
                rows, fold[repeat, family] = emptiest[0]
                heapq.heapreplace(emptiest, (rows + int(sizes[family]), emptiest[0][1]))
        return fold[:, self.family]


@dataclass(frozen=True)
class SplitterFolds:
    """A scikit-learn splitter, which sees the cohort's rows before any are left out."""

    splitter: Any
    rows: np.ndarray
    cohort_family: np.ndarray

    def __call__(self, target: np.ndarray) -> np.ndarray:
        size, name = len(self.cohort_family), type(self.splitter).__name__
        values, counts = np.unique(target, return_counts=True)
        whole = np.full(size, values[counts.argmax()])
        whole[self.rows] = target
        repeats, fold, number = [], np.full(size, -1), 0
        try:
            with warnings.catch_warnings(action="ignore"):  # Most splitters say that they ignore groups.
                for training, test in deepcopy(self.splitter).split(
                    np.zeros((size, 1)), whole, self.cohort_family
                ):
                    if (fold[test] >= 0).any() or (
                        np.bincount(np.append(training, test), minlength=size) != 1
                    ).any():
                        number = -1
                        break
                    fold[test], number = number, number + 1
                    if (fold >= 0).all():
                        repeats.append(np.unique(fold[self.rows], return_inverse=True)[1])
                        fold, number = np.full(size, -1), 0
        except (ValueError, IndexError) as error:
            raise InputError(f"cv: {name} cannot split the cohort's {size} rows: {error}") from error
        if number or not repeats:
            raise InputError(
                f"cv: {name} does not partition the rows. Each must be held out exactly once per repeat, "
                "and all the others trained on, as with KFold or RepeatedKFold."
            )
        return np.array(repeats)


@dataclass(frozen=True)
class Folds:
    """Folds that depend on the target must not stay frozen while it is permuted freely.

    With one repeat, permute within `strata`. With several, call `redraw` for each permuted target.
    """

    fold: np.ndarray
    """(repeat, observation) numbered from 0"""
    description: str
    strata: np.ndarray | None = None
    redraw: RandomFolds | SplitterFolds | None = None


def make_folds(
    cohort: xr.Dataset, sample: Sample, cv: Any, repeats: int = 1, seed: int = 0, stratified: bool = False
) -> Folds:
    """`stratified` balances a number of folds by the target."""
    draw: RandomFolds | SplitterFolds | None = None
    families = sample.family.max() + 1
    unit = "subject" if families == sample.subject.max() + 1 else "family"
    if repeats > 1 and not isinstance(cv, int):
        raise InputError(f"repeats={repeats} needs cv to be a number of folds, but cv is {cv!r}.")
    if isinstance(cv, int):
        if cv > families:
            raise InputError(
                f'cv={cv} is more folds than there are {unit} groups ({families}). Use fewer, or "loo".'
            )
        random = RandomFolds(sample.family, cv, repeats, seed, stratified)
        fold, draw = random(sample.target), random if stratified else None
        description = f"{'stratified ' * stratified}{cv}-fold" + f", repeated {repeats} times" * (repeats > 1)
    elif not isinstance(cv, str):
        splitter = SplitterFolds(_seeded(cv, seed), sample.rows, sample.cohort_family)
        fold, description = splitter(sample.target), type(cv).__name__
        others = sample.target[random_orders(seed, "probe", range(2), len(sample.rows))]
        draw = next((splitter for other in others if not np.array_equal(splitter(other), fold)), None)
    elif cv == "loo":
        fold, description = sample.family[None], f"leave-one-{unit}-out"
    else:
        fold = pd.factorize(phenotype(cohort, cv).iloc[sample.rows], sort=True)[0][None]
        description = f"leave-one-{cv}-out"
    _check(fold, sample, description)
    if draw is not None and len(fold) > 1:
        return Folds(fold, description, redraw=draw)
    cells = np.unique(fold, axis=1, return_inverse=True)[1].ravel()
    # Folds made elsewhere may have been stratified. Permuting within them is valid either way.
    if draw is not None or (_is_ready_made(cv) and families >= 2 * (cells.max() + 1)):
        return Folds(fold, description, strata=cells)
    return Folds(fold, description)


def _is_ready_made(cv: Any) -> bool:
    if isinstance(cv, int | str):
        return isinstance(cv, str) and cv != "loo"
    return type(cv).__name__ == "PredefinedSplit" or not type(cv).__module__.startswith("sklearn.")


def _seeded(splitter: Any, seed: int) -> Any:
    splitter = deepcopy(splitter)
    if getattr(splitter, "random_state", seed) is None and getattr(splitter, "shuffle", True):
        splitter.random_state = seed
    return splitter


def _check(folds: np.ndarray, sample: Sample, description: str) -> None:
    terms = 0
    if sample.covariates is not None:
        terms = int(
            np.linalg.matrix_rank(
                pd.DataFrame(sample.covariates).rank().to_numpy() - (len(sample.rows) + 1) / 2
            )
        )
    first_row = np.unique(sample.family, return_index=True)[1][sample.family]
    for fold in folds:
        if (parted := fold != fold[first_row]).any():
            raise InputError(
                f"cv: {description} puts one subject's observations, or one family, in different folds "
                f"({some(np.unique(sample.subject_ids[parted]))}), which would inflate the score. "
                "Give a number of folds, or a splitter that takes groups, such as GroupKFold."
            )
        if (fewest := len(fold) - np.bincount(fold).max()) < 1 + terms + MIN_SPARE_ROWS:
            raise InputError(
                f"cv: {description} leaves only {fewest} of {len(fold)} observations to train on "
                f"in one fold, and at least {1 + terms + MIN_SPARE_ROWS} are needed."
            )
