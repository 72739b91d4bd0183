"""False-positive rates and power of `compare`, `stability`, `transfer` and `strength`.

Run as `python -m benchmarks.networks_calibration [--cohorts 500] [--only WORD]`.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy import stats

import hpccpm

NODES, ALPHA = 40, 0.05
COMBINED_R = {"model": "combined", "metric": "r"}
RUN = {"target": "score", "permutations": 99, "bootstraps": 0}


def compare(seed, subjects=100, cv=10, effects=(0, 0), likeness=0.0):
    """Two connectomes of the same people. With equal effects, neither is the better predictor."""
    base, *own = (hpccpm.simulate(subjects, NODES, seed=3 * seed + part, effect=0) for part in range(3))
    planted = np.resize([1, -1, *[0] * 38], base.sizes["edge"])
    signal = base["fc"].values.std(axis=0) * planted * stats.zscore(base["score"].values)[:, None]
    results = []
    for effect, other in zip(effects, own, strict=True):
        noise = likeness**0.5 * base["fc"] + (1 - likeness) ** 0.5 * other["fc"].values
        results.append(hpccpm.cpm(base.assign(fc=noise + effect * signal), cv=cv, seed=seed, **RUN))
    result = hpccpm.compare(results[0], second=results[1], bootstraps=199, seed=seed).sel(COMBINED_R)
    low, high = result["conditional_interval"].values
    return {
        "default": result["p_value"] <= ALPHA,
        "plain bootstrap": low > 0 or high < 0,
        "Steiger": abs(result["steiger_z"]) > stats.norm.isf(ALPHA / 2),
    }


def stability(seed, effect=0.0):
    cohort = hpccpm.simulate(100, NODES, seed=seed, effect=effect, planted_share=0.06)
    result = hpccpm.stability(cohort, "score", permutations=99, seed=seed)
    found = result["q_value"].values <= 0.2
    false = ~np.array([cohort["planted"] > 0, cohort["planted"] < 0]) | (effect == 0)
    return {
        "component": result["p_component"].min() <= ALPHA,
        "TFCE": result["p_tfce"].min() <= ALPHA,
        "false share at q <= 0.2": (found & false).sum() / max(found.sum(), 1),
    }


def frozen(seed, effect=0.0):
    """Motion drives both the edges and the score, in twins at three sites."""
    design = {"effect": effect, "confound": 0.7, "sites": 3, "population": seed}
    old = hpccpm.simulate(100, NODES, seed=2 * seed, **design)
    new = hpccpm.simulate(100, NODES, seed=2 * seed + 1, families=40, **design)
    model = hpccpm.cpm(old, **RUN | {"permutations": 0})
    shared = {"covariates": ["motion"], "seed": seed, "separate_ids": True, **RUN}
    applied = hpccpm.transfer(new, model=model, **shared).sel(COMBINED_R)
    summed = hpccpm.strength(new, edges=model["whole_sample_network"], **shared)
    return {
        "transfer": applied["p_value"] <= ALPHA,
        "strength": summed["p_value"].sel(network="combined", metric="r") <= ALPHA,
        "plain correlation": stats.pearsonr(applied["prediction"][0], applied["observed"]).pvalue <= ALPHA,
    }


DESIGNS = {
    "compare, equal signal": partial(compare, effects=(0.25, 0.25)),
    "compare, similar connectomes": partial(compare, likeness=0.97),
    "compare, similar connectomes, leave-one-out": partial(compare, subjects=76, cv="loo", likeness=0.9),
    "compare, power": partial(compare, effects=(0.4, 0)),
    "stability, no signal": stability,
    "stability, power": partial(stability, effect=0.5),
    "frozen, no signal": frozen,
    "frozen, power": partial(frozen, effect=0.5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=500)
    parser.add_argument("--only", default="", help="run the designs whose name holds this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    limit = stats.binom.isf(0.025, arguments.cohorts, ALPHA) / arguments.cohorts
    print(f"A true rate of 5% gives at most {limit:.1%}.")
    for name, design in DESIGNS.items():
        if arguments.only in f"{name}.":
            with hpccpm.execution(cores=1):
                outcomes = [design(seed) for seed in range(arguments.cohorts)]
            rates = (f"{key} {np.mean([float(each[key]) for each in outcomes]):.1%}" for key in outcomes[0])
            print(f"{name}: {', '.join(rates)}", flush=True)


if __name__ == "__main__":
    main()
