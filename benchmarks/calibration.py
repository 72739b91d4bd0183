"""False-positive rates and power at p <= 0.05, through the public functions.

    python -m benchmarks.calibration [DESIGN...] [--cohorts 500] [--planted 100] [--keep FOLDER]

Each design draws a cohort from a seed, with or without a planted effect, and returns the p-value of each
procedure. Those whose names start with "naive" are the obvious alternatives to the defaults.
"""

import argparse
import gc
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from sklearn.model_selection import KFold, RepeatedStratifiedKFold, StratifiedKFold

import hpccpm

ALPHA = 0.05
SUBJECTS, NODES, PERMUTATIONS, EFFECT = 100, 30, 99, 0.4
PLANTED_SEEDS, UNFINISHED = 1_000_000, 3
PValues = dict[str, float]
DESIGNS: dict[str, Callable[[int, bool], PValues]] = {}


def design(function: Callable[[int, bool], PValues]) -> Callable[[int, bool], PValues]:
    DESIGNS[function.__name__] = function
    return function


def simulate(seed: int, planted: bool, **changes: object) -> xr.Dataset:
    sizes = {"subjects": SUBJECTS, "nodes": NODES, "effect": EFFECT * planted}
    return hpccpm.simulate(seed=seed, **sizes | changes)


def cpm(cohort: xr.Dataset, seed: int, target: str = "score", **settings: object) -> xr.Dataset:
    return hpccpm.cpm(cohort, target, seed=seed, bootstraps=0, **{"permutations": PERMUTATIONS} | settings)


def p_of(result: xr.Dataset, metric: str = "r") -> float:
    return float(result["p_value"].sel(model="combined", metric=metric))


def undeclared(cohort: xr.Dataset) -> xr.Dataset:
    return cohort.assign_attrs(site_column="", family_column="")


@design
def plain(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted)
    result, alone = cpm(cohort, seed), cpm(cohort, seed, cv="loo")
    predicted = alone["prediction"].sel(model="combined").values[0]
    return {
        "10 folds": p_of(result),
        "leave-one-out": p_of(alone),
        "best of three models, p_corrected": float(result["p_corrected"].sel(metric="r").min()),
        "naive: best of three models": float(result["p_value"].sel(metric="r").min()),
        "naive: parametric p, leave-one-out": stats.pearsonr(
            predicted, alone["observed"], alternative="greater"
        ).pvalue,
    }


@design
def confound(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted, confound=1.0)
    result = cpm(cohort, seed, covariates="motion")
    return {
        "covariates": p_of(result),
        "covariates, p_increment": float(result["p_increment"].sel(metric="r")),
        "naive: no covariates": p_of(cpm(cohort, seed)),
    }


@design
def confounded_groups(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted, confound=1.0, effect=2 * EFFECT * planted)
    cohort["group"] = (cohort["score"] > 0).astype(int)
    adjusted = cpm(cohort, seed, "group", selection="t", covariates="motion")
    return {
        "covariates, auc": p_of(adjusted, "auc"),
        "covariates, q2": p_of(adjusted, "q2"),
        "naive: no covariates": p_of(cpm(cohort, seed, "group", selection="t"), "auc"),
    }


@design
def twins(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted, families=SUBJECTS // 2, heritability=0.9)
    return {
        "families": p_of(cpm(cohort, seed)),
        "families and zygosity": p_of(cpm(cohort, seed, zygosity="Zygosity")),
        "naive: unrelated": p_of(cpm(undeclared(cohort), seed)),
    }


@design
def sites(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted, sites=4)
    return {
        "declared site": p_of(cpm(cohort, seed)),
        "leave-one-site-out": p_of(cpm(cohort, seed, cv="site")),
        "naive: pooled": p_of(cpm(undeclared(cohort), seed)),
    }


@design
def repeated_scans(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted, subjects=SUBJECTS // 2, trials=4)
    strangers = cohort.assign_coords(subject=cohort["subject"].copy(data=np.arange(2 * SUBJECTS).astype(str)))
    return {
        "target constant in a subject": p_of(cpm(cohort, seed, "trait")),
        "target varies in a subject": p_of(cpm(cohort, seed)),
        "naive: rows as subjects": p_of(cpm(strangers, seed, "trait")),
    }


@design
def stratified(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted)
    splitter = StratifiedKFold(10, shuffle=True, random_state=seed)
    options = {"selection": "t", "threshold": 0.001}
    result = cpm(cohort, seed, "diagnosis", cv=splitter, **options)
    # Sorted by fold, the rows get the same folds from a splitter that never looks at the target.
    in_order = cohort.isel(observation=np.argsort(result["fold"].values[0], kind="stable"))
    frozen = cpm(in_order, seed, "diagnosis", cv=KFold(10), **options)
    return {
        f"{name}, {metric}": p_of(each, metric)
        for name, each in [("StratifiedKFold", result), ("naive: frozen folds", frozen)]
        for metric in ("auc", "q2")
    }


@design
def stratified_repeats(seed: int, planted: bool) -> PValues:
    splitter = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=seed)
    result = cpm(simulate(seed, planted), seed, "diagnosis", selection="t", cv=splitter, permutations=19)
    return {"RepeatedStratifiedKFold": p_of(result, "auc")}


@design
def lesion(seed: int, planted: bool) -> PValues:
    """In the null there is a network to predict from, but it lies anywhere."""
    cohort = simulate(seed, True, planted_lobe="limbic" if planted else None)
    result = hpccpm.lesion(
        cohort, "score", by="lobe", cv="loo", permutations=0, random_lesions=PERMUTATIONS, seed=seed
    ).sel(model="combined", metric="r")
    return {
        "p_drop": float(result["p_drop"].sel(lesion="limbic")),
        "any lobe, p_drop_corrected": float(result["p_drop_corrected"].min()),
        "naive: Steiger's Z": stats.norm.cdf(float(result["steiger_z"].sel(lesion="limbic"))),
        "naive: any lobe, Steiger's Z": stats.norm.cdf(float(result["steiger_z"].min())),
    }


def add(cohort: xr.Dataset, values: np.ndarray) -> xr.Dataset:
    return cohort.assign(fc=cohort["fc"] + values.astype(np.float32))


def task(seed: int, planted: bool, own_networks: bool = False) -> PValues:
    """Eight participants, with 4 runs of 4 blocks of 3 trials. The trials of a block share some noise."""
    design = {"trials": 48, "trials_per_block": 3, "blocks_per_run": 4, "condition_effect": 3 * planted}
    cohort, random = simulate(seed, planted, subjects=8, **design), np.random.default_rng(seed)
    edges = cohort.sizes["edge"]
    cohort = add(cohort, random.normal(0, 0.1, (8 * 16, edges)).repeat(3, axis=0))
    if own_networks:
        threat = (cohort["condition"] == "threat").values[:, None]
        cohort = add(cohort, random.normal(0, 0.1, (8, edges)).repeat(48, axis=0) * threat)
    settings = {"task_block": "block", "permutations": PERMUTATIONS, "seed": seed}
    settings |= {"validation": "across"} if own_networks else {}
    result, published = (
        hpccpm.trials(cohort, "condition", procedure=procedure, **settings)
        for procedure in ("permutation", "takagi")
    )
    found = {}
    for name in result["validation"].values:
        found[f"{name}, group"] = float(result["group_p_value"].sel(validation=name))
        if not own_networks:
            found[f"{name}, any participant"] = float(result["p_corrected"].sel(validation=name).min())
        found[f"naive: {name}, Takagi's ANOVA"] = float(published["anova_p"].sel(validation=name)[0])
    return found


@design
def trials(seed: int, planted: bool) -> PValues:
    return task(seed, planted)


@design
def trials_own_networks(seed: int, planted: bool) -> PValues:
    """Everybody responds to the condition, but in the null no two in the same way."""
    return task(seed, planted, own_networks=True)


def overlapping(seed: int, effect: float, shared: float) -> PValues:
    """Two cohorts with the same correlations among edges, and a fifth of each one's edges planted."""
    cohorts = [simulate(2 * seed + each, False, population=seed) for each in range(2)]
    random, edges = np.random.default_rng(seed), cohorts[0].sizes["edge"]
    networks = random.choice([0, 1, -1], (2, edges), p=[0.8, 0.1, 0.1])
    networks[1] = np.where(random.random(edges) < shared, *networks)
    cohorts = [
        add(cohort, effect * np.outer(cohort["score"], network))
        for cohort, network in zip(cohorts, networks, strict=True)
    ]
    first, second = (cpm(cohort, seed, threshold=0.05, permutations=0) for cohort in cohorts)
    settings = {"cohort": cohorts[0], "second_cohort": cohorts[1], "permutations": PERMUTATIONS, "seed": seed}
    common, whole, published = (
        hpccpm.overlap(first, second=second, **settings, **changes)
        for changes in [{}, {"network": "whole_sample"}, {"network": "whole_sample", "procedure": "takagi"}]
    )
    return {
        "common edges": float(common["p_value"]),
        "whole-sample edges": float(whole["p_value"]),
        "naive: Takagi's null": float(published["p_value"]),
    }


@design
def overlap(seed: int, planted: bool) -> PValues:
    """In the null both networks are real, and unrelated."""
    return overlapping(seed, 0.06, 0.4 * planted)


@design
def overlap_of_noise(seed: int, planted: bool) -> PValues:
    return overlapping(seed, 0.06 * planted, 0.4)


@design
def contrast(seed: int, planted: bool) -> PValues:
    cohort = simulate(seed, planted, subjects=2 * SUBJECTS, effect=5 * EFFECT * planted)
    result = hpccpm.contrast(
        cohort, first="anxiety", second="depression", procedure="wang", permutations=PERMUTATIONS, seed=seed
    )
    return {
        "held-out AUC": float(result["p_value"].sel(model="combined", metric="auc")),
        "naive: Wang's t between networks": float(result["published_p"][0]),
        "naive: Wang's t between groups": float(result["published_p"][1]),
    }


def p_values(name: str, planted: bool, count: int, folder: Path | None, deadline: float) -> pd.DataFrame:
    """A row for each cohort. Those that `folder` already holds are not drawn again."""
    path = folder / f"{name}-{'planted' if planted else 'null'}.json" if folder else None
    rows = json.loads(path.read_text()) if path and path.exists() else []
    while len(rows) < count and time.monotonic() < deadline:
        rows.append(DESIGNS[name](len(rows) + PLANTED_SEEDS * planted, planted))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(rows))
    if len(rows) < count:
        print(f"Out of time after {len(rows)} cohorts of {name}. Run again to go on.")
        raise SystemExit(UNFINISHED)
    return pd.DataFrame(rows[:count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=", ".join(DESIGNS))
    parser.add_argument("--cohorts", type=int, default=500, help="Null cohorts per design.")
    parser.add_argument("--planted", type=int, default=100, help="Cohorts with an effect, per design.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Save p-values here, and reuse them.")
    parser.add_argument("--seconds", type=float, default=np.inf, help="Stop after this long, with status 3.")
    given = parser.parse_args()
    if unknown := set(given.designs) - set(DESIGNS):
        parser.error(f"no design {', '.join(unknown)}. Choose from {', '.join(DESIGNS)}.")
    gc.freeze()  # Results are many small objects, and each collection would visit every import.
    deadline, too_high = time.monotonic() + given.seconds, []
    limit = stats.binom.ppf(0.975, given.cohorts, ALPHA) / given.cohorts
    print(f"In {given.cohorts} null cohorts, an exact test stays at or below {limit:.1%} in 97.5% of runs.\n")
    print("| Design | Procedure | False positives | Power |\n|---|---|---|---|")
    with hpccpm.execution(cores=1, observers=()), warnings.catch_warnings(action="ignore"):
        for name in given.designs or DESIGNS:
            false, true = (
                (p_values(name, planted, count, given.keep, deadline) <= ALPHA).mean()
                for planted, count in [(False, given.cohorts), (True, given.planted)]
            )
            for procedure, rate in false.items():
                power = f"{true[procedure]:.0%}" if given.planted else ""
                print(f"| {name} | {procedure} | {rate:.1%} | {power} |", flush=True)
                if rate > limit and not procedure.startswith("naive"):
                    too_high.append(f"{name} ({procedure})")
    if too_high:
        raise SystemExit(f"Above binomial error: {', '.join(too_high)}")


if __name__ == "__main__":
    main()
