"""cccpm's side of `benchmarks.stability`, which runs this in cccpm's own Python."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cccpm import CPMAnalysis, PThreshold, UnivariateEdgeSelection
from cccpm.constants import TaskType
from cccpm.inference import PermutationManager
from sklearn.model_selection import KFold


def stability(fc, target, permuted):
    """Seconds for the permutation pass and for its components, and the largest component of each."""
    with tempfile.TemporaryDirectory() as folder:
        analysis = CPMAnalysis(
            folder,
            task_type=TaskType.regression,
            cv=KFold(10),
            edge_selection=UnivariateEdgeSelection(
                selection_statistic="pearson", edge_selection=[PThreshold([0.01], [None])]
            ),
            n_permutations=len(permuted),
        )
        analysis.has_covariates = False
        analysis._single_run(fc, target[:, None], fc[:, :0], perm_run=False)
        marks = [time.perf_counter()]
        analysis._single_run(fc, np.ascontiguousarray(permuted.T), fc[:, :0], perm_run=True)
        real, null = (np.load(Path(folder, part, "stability_edges.npy")) for part in ("", "permutation"))
        marks.append(time.perf_counter())
        _, found = PermutationManager.calculate_p_values_edges_nbs(real, null, return_diagnostics=True)
        marks.append(time.perf_counter())
    extents = [found["networks"][sign]["max_null"] for sign in ("positive", "negative")]
    return {"seconds": np.diff(marks).tolist(), "null_extent": np.transpose(extents).tolist()}


if __name__ == "__main__":
    with np.load(sys.argv[1]) as data:
        print(json.dumps(stability(data["fc"], data["target"], data["permuted"])))
