"""A whole `hpccpm.stability` call beside cccpm, on the same folds and permutations.

python -m benchmarks.stability [--permutations 1000] [--peer-python PYTHON]
"""

import argparse
import json
import subprocess
import sys
import tempfile

import numpy as np
from sklearn.model_selection import KFold

import hpccpm
from benchmarks.cpm import load, ours
from hpccpm.sampling.permutations import permuted_targets
from hpccpm.sampling.sample import prepare_sample

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--permutations", type=int, default=1000)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has cccpm")
    arguments = parser.parse_args()
    cohort, options = load("1000"), {"cv": KFold(10), "permutations": arguments.permutations}
    taken = ours(hpccpm.stability, "1000", options, 3)
    extents = hpccpm.stability(cohort, "score", **options)["null_extent"].values
    permuted = permuted_targets(prepare_sample(cohort, "score"), 0)(range(arguments.permutations))
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        target, permuted = cohort["score"].values.astype(np.float32), permuted.astype(np.float32)
        np.savez(file, fc=cohort["fc"].values, target=target, permuted=permuted)
        file.flush()
        command = [arguments.peer_python, "-m", "benchmarks.stability_peer", file.name]
        peer = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    theirs, on_components = sum(peer["seconds"]), peer["seconds"][1]
    print(f"{taken:.2f} s, cccpm {theirs:.1f} s ({on_components:.1f} on components), {theirs / taken:.0f} x")
    gaps = np.abs(extents - peer["null_extent"])
    print(f"Largest null components: {(gaps == 0).mean():.1%} equal, at most {gaps.max():g} edges apart.")
