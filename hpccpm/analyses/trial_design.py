"""Trials within participants: what is compared with what, and what may be permuted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.cohort.schema import phenotype
from hpccpm.errors import InputError, some, suggestion
from hpccpm.kernels.scoring import Nuisance, adjusted, make_nuisance
from hpccpm.sampling.folds import MIN_SPARE_ROWS
from hpccpm.sampling.permutations import PermutedTargets, exchangeability
from hpccpm.sampling.randomness import random_orders
from hpccpm.sampling.sample import Sample, prepare_sample

PUBLISHED_FOLDS = 10


@dataclass(frozen=True)
class TrialDesign:
    """Arrays are over trials."""

    target: np.ndarray
    """Two conditions are -1/2 and 1/2, and a number is centred."""
    subject: np.ndarray
    family: np.ndarray
    stratum: np.ndarray
    """Trials are compared, and blocks permuted, within these: runs, or subjects if runs do not vary."""
    fold: np.ndarray
    """Within each subject."""
    permuted: PermutedTargets
    seed: int

    @property
    def nuisance(self) -> Nuisance:
        return make_nuisance(len(self.target), self.stratum)

    def effects(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(..., subject) correlations within strata, from arrays that broadcast to (..., trial)."""
        order, nuisance = np.argsort(self.subject, kind="stable"), self.nuisance
        starts = np.searchsorted(self.subject[order], np.arange(self.subject.max() + 1))
        x, y = (adjusted(each, nuisance)[..., order] for each in (scores, targets))
        xy, xx, yy = (np.add.reduceat(each, starts, axis=-1) for each in (x * y, x * x, y * y))
        return xy / np.where(xx * yy > 0, np.sqrt(xx * yy), np.inf)


def design_trials(cohort: xr.Dataset, settings: Mapping[str, Any]) -> tuple[Sample, TrialDesign, list[str]]:
    name, runs, blocks = settings["target"], list(settings["run"]), list(settings["task_block"])
    sample = prepare_sample(
        cohort,
        name,
        where=settings["where"],
        parents=settings["parents"],
        task_block=list(dict.fromkeys(runs + blocks)),
    )
    target, notes = _oriented(sample, settings["high"])
    labels = pd.DataFrame({each: phenotype(cohort, each).iloc[sample.rows].to_numpy() for each in runs})
    run = labels.groupby([sample.subject, *runs]).ngroup().to_numpy()
    by_run = bool(_varies(target, run).mean() > 0.5)
    stratum = run if by_run else sample.subject
    block = run if not by_run else sample.task_block if blocks else np.arange(len(run))
    assert block is not None
    if (flat := np.bincount(sample.subject, _varies(target, stratum)[stratum]) == 0).any():
        raise InputError(
            f"{name!r} does not vary within {'any run of ' * by_run}{some(_named(sample, flat))}. `trials` "
            "compares a participant's own trials: leave these out with `where`, or use `cpm`."
        )
    permuted = _permuted(replace(sample, target=target, site=None), block, stratum, settings["seed"])
    moved = "Runs" if not by_run else "Blocks" if blocks else "Single trials"
    fold = run
    if settings["procedure"] == "takagi":
        order = random_orders(settings["seed"], "folds", range(1), len(run))[0]
        fold = pd.Series(order).groupby(sample.subject).rank().to_numpy(np.int64) % PUBLISHED_FOLDS
    elif settings["permutations"]:
        if not permuted.exchangeability.movable_share:
            raise InputError(
                f"No permutation of whole blocks ({some(blocks or runs)}) can change {name!r}. Each run "
                "needs several blocks, of one length if the target varies inside them. Check `task_block`."
            )
        notes.append(f"{moved} were permuted within each {'run' if by_run else 'participant'}.")
    design = TrialDesign(target, sample.subject, sample.family, stratum, fold, permuted, settings["seed"])
    return sample, design, notes


def check_folds(sample: Sample, design: TrialDesign, validations: list[str]) -> None:
    sizes = pd.Series(design.fold).groupby(design.subject).value_counts().groupby(level=0)
    too_few = (sizes.sum() - sizes.max()).to_numpy() <= MIN_SPARE_ROWS
    if "within" in validations and too_few.any():
        raise InputError(
            f"Holding out a run leaves {some(_named(sample, too_few))} with under {MIN_SPARE_ROWS + 1} "
            "trials to train on. Leave them out with `where`, or set `validation: across`."
        )
    if "across" in validations and not design.family.any():
        raise InputError("Leaving one participant out needs two who are unrelated. Set `validation: within`.")


def _named(sample: Sample, chosen: np.ndarray) -> np.ndarray:
    return pd.unique(sample.subject_ids[chosen[sample.subject]])


def _varies(target: np.ndarray, group: np.ndarray) -> np.ndarray:
    return pd.Series(target).groupby(group).nunique().to_numpy() > 1


def _oriented(sample: Sample, high: Any) -> tuple[np.ndarray, list[str]]:
    if sample.classes is None:
        if high is not None:
            raise InputError(f"`high` names one of two conditions, but {sample.name!r} has more values.")
        return sample.target - sample.target.mean(), []
    high = sample.classes[1] if high is None else high
    chosen = [each == high or str(each) == str(high) for each in sample.classes]
    if not any(chosen):
        raise InputError(f"high: no trial has {sample.name} = {high!r}. {suggestion(high, sample.classes)}")
    target = (sample.target == sample.target.max()) - 0.5
    note = f"The high (positive) network is stronger where {sample.name} is {high!r}."
    return target if chosen[1] else -target, [note]


def _permuted(sample: Sample, block: np.ndarray, stratum: np.ndarray, seed: int) -> PermutedTargets:
    """A block of one condition passes it to any other, as a subject would, whatever their lengths."""
    if _varies(sample.target, block).any():
        sample = replace(sample, task_block=block)
    else:
        sample = replace(sample, subject=block, family=block, role=[""] * len(block))
    return PermutedTargets(exchangeability(sample, stratum), np.zeros(len(block)), sample.target, None, seed)
