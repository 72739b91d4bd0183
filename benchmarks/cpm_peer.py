"""Seconds that cccpm spends on its permutation pass alone. `benchmarks.cpm` runs this."""

import json
import sys
import tempfile
import time

import numpy as np
from cccpm import CPMAnalysis, PThreshold, UnivariateEdgeSelection
from cccpm.constants import TaskType
from sklearn.model_selection import KFold


def permutation_seconds(fc, target, covariates, options):
    """`options` are `hpccpm.cpm`'s keywords."""
    thresholds = np.atleast_1d(options.get("threshold", 0.01)).tolist()
    control = options.get("control", ["selection"]) if options.get("covariates") else []
    selection = UnivariateEdgeSelection(
        selection_statistic=options.get("selection", "pearson"),
        selection_input="residualized" if "selection" in control else "raw",
        edge_selection=[
            PThreshold(thresholds, ["fdr_bh" if options.get("threshold_type") == "fdr" else None])
        ],
    )
    with tempfile.TemporaryDirectory() as folder:
        analysis = CPMAnalysis(
            folder,
            task_type=TaskType.regression,
            cv=KFold(len(fc) if options.get("cv") == "loo" else 10),
            inner_cv=KFold(5) if len(thresholds) > 1 else None,
            edge_selection=selection,
            model_input="residualized" if "edges" in control else "raw",
            n_permutations=options["permutations"],
        )
        analysis.has_covariates = bool(control)
        targets = analysis._create_permuted_y(target)
        started = time.perf_counter()
        analysis._single_run(fc, targets, covariates if control else covariates[:, :0], perm_run=True)
        return time.perf_counter() - started


if __name__ == "__main__":
    with np.load(sys.argv[1]) as data:
        print(permutation_seconds(data["fc"], data["target"], data["covariates"], json.loads(sys.argv[2])))
