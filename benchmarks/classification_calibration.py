"""How often `classify` gives its AUC p <= 0.05, in cohorts where edges say nothing of the diagnosis.

    python -m benchmarks.classification_calibration [DESIGN...] [--cohorts 500]

With 19 permutations an exact test rejects in 5% of cohorts. The last designs are there for contrast.
"""

import argparse

import numpy as np
from scipy.stats import binomtest

import hpccpm

SUBJECTS, NODES, PERMUTATIONS = 80, 12, 19
NETWORK = np.arange(NODES * (NODES - 1) // 2) < 8


def simulate(seed, **options):
    return hpccpm.simulate(SUBJECTS, NODES, seed=seed, **{"effect": 0} | options)


def with_diagnosis(cohort, seed, chance):
    return cohort.assign(
        diagnosis=("observation", (np.random.default_rng(seed).random(SUBJECTS) < chance) * 1)
    )


def plain(seed):
    return with_diagnosis(simulate(seed), seed, 0.35)


def sites(seed):
    """Four sites whose edges differ by an SD, and whose patients are 20% to 80% of their subjects."""
    cohort = simulate(seed, sites=4, site_effect=1.0)
    return with_diagnosis(
        cohort, seed, np.linspace(0.2, 0.8, 4)[np.unique(cohort.site, return_inverse=True)[1]]
    )


def motion(seed):
    """Motion moves every edge, and patients move more."""
    cohort = simulate(seed)
    moved = (cohort.motion - 0.15) / 0.03
    return with_diagnosis(
        cohort.assign(fc=cohort.fc + 0.2 * moved), seed, 1 / (1 + np.exp(-1.5 * moved.values))
    )


def undeclared_sites(seed):
    cohort = sites(seed).drop_vars("site")
    return cohort.assign_attrs(site_column="")


def planted(seed):
    return simulate(seed, effect=0.4)


DESIGNS = {
    "stratified": (plain, {}),
    "selection": (plain, {"edges": None, "threshold": 0.1}),
    "loo": (plain, {"cv": "loo"}),
    "sites": (sites, {}),
    "sites-selection": (sites, {"edges": None, "threshold": 0.1}),
    "sites-left-out": (sites, {"cv": "site"}),
    "twins": (lambda seed: simulate(seed, families=30, heritability=0.9), {"zygosity": "Zygosity"}),
    "covariate": (motion, {"covariates": "motion"}),
    "sites-ignored": (undeclared_sites, {}),
    "covariate-ignored": (motion, {}),
    "power": (planted, {"edges": None, "threshold": 0.1}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--cohorts", type=int, default=500)
    given = parser.parse_args()
    for name in given.designs:
        make, changes = DESIGNS[name]
        settings = {"edges": NETWORK, "cv": 5, "permutations": PERMUTATIONS, "bootstraps": 0} | changes
        with hpccpm.execution(cores=1, observers=()):
            results = [
                hpccpm.classify(make(seed), "diagnosis", seed=seed, **settings).sel(metric="auc")
                for seed in range(given.cohorts)
            ]
        test = binomtest(sum(bool(result.p_value <= 0.05) for result in results), given.cohorts)
        low, high = test.proportion_ci()
        auc = np.mean([result.score for result in results])
        print(f"{name}: {test.statistic:.1%} ({low:.1%} to {high:.1%}); mean AUC {auc:.3f}", flush=True)


if __name__ == "__main__":
    main()
