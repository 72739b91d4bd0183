"""`hpccpm.cpm`, whole calls with default settings, beside one float32 product and beside cccpm.

python -m benchmarks.cpm [speed] [studies] [peer] [start] [--peer-python PYTHON]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import hpccpm

ABIDE = Path(__file__).resolve().parents[2] / "shared" / "data" / "abide"
COVARIATES = [f"covariate{number}" for number in range(5)]
THRESHOLDS = [0.001, 0.005, 0.01, 0.05, 0.1]
SPEED = [
    ("1000", {"permutations": 10_000}),
    ("1000", {"permutations": 10_000, "cv": "loo"}),
    ("abide", {"permutations": 10_000}),
    ("76", {"permutations": 999, "cv": "loo"}),
]
STUDIES = [
    (hpccpm.cpm, {}),
    (hpccpm.cpm, {"covariates": COVARIATES}),
    (hpccpm.lesion, {"by": "lobe", "pairs": True, "random_lesions": 0}),
    (hpccpm.lesion, {"by": "lobe", "pairs": True}),
    (hpccpm.cpm, {"threshold": [0.0001, 0.0005, 0.001, 0.005, 0.01]}),
    (hpccpm.cpm, {"threshold": THRESHOLDS}),
]
PEER = [
    ("1000", {"permutations": 1000}),
    ("76", {"permutations": 999, "cv": "loo"}),
    ("1000", {"permutations": 500, "covariates": COVARIATES}),
    ("1000", {"permutations": 500, "covariates": COVARIATES, "control": ["selection", "edges"]}),
    ("1000", {"permutations": 500, "selection": "spearman"}),
    ("1000", {"permutations": 500, "threshold": 0.05, "threshold_type": "fdr"}),
    ("1000", {"permutations": 100, "threshold": THRESHOLDS}),
]


@cache
def load(name):
    """ABIDE and age, or that many simulated subjects with correlated edges and a planted network."""
    if name == "abide":
        table = pd.read_csv(ABIDE / "Phenotypic_V1_0b_preprocessed1.csv").set_index("FILE_ID")
        age = table.loc[(ABIDE / "cc200_subjects.txt").read_text().split(), "AGE_AT_SCAN"]
        fc = np.load(ABIDE / "cc200_fisher_z.npy")
        return hpccpm.make_cohort(fc, pd.DataFrame({"score": age.to_numpy()}), edge_order="upper")
    noise = np.random.default_rng(0).standard_normal((len(COVARIATES), int(name)))
    columns = {column: ("observation", values) for column, values in zip(COVARIATES, noise, strict=True)}
    return hpccpm.simulate(subjects=int(name), nodes=268).assign(columns)


def seconds(function, repeats=1):
    """The median."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def ours(analysis, name, options, repeats=1):
    """A small call first loads the compiled code."""
    analysis(
        load("76"),
        "score",
        **options | {"permutations": 2} | ({"random_lesions": 2} if "by" in options else {}),
    )
    cohort = load(name)
    return seconds(lambda: analysis(cohort, "score", **options), repeats)


@cache
def floor(name, permutations):
    """Into memory that is already mapped, on every core."""
    fc = np.nan_to_num(load(name)["fc"].values)
    targets = np.ones((permutations, len(fc)), np.float32)
    product = np.ones((permutations, fc.shape[1]), np.float32)
    return seconds(lambda: np.matmul(targets, fc, out=product), 3)


def speed(_):
    for standardize in False, True:
        for name, options in SPEED:
            options = options | {"standardize_edges": standardize}
            least = floor(name, options["permutations"])
            taken = ours(
                hpccpm.cpm, name, options, 3 if name == "76" or not ("cv" in options or standardize) else 1
            )
            print(f"{name} {options}: {taken:.2f} s, floor {least:.2f} s, {taken / least:.1f} x", flush=True)


def studies(_):
    plain = None
    for analysis, options in STUDIES:
        taken = ours(analysis, "1000", options, 3 if plain is None else 1)
        plain = plain or taken
        print(f"{analysis.__name__} {options}: {taken:.2f} s, {taken / plain:.2f} x plain", flush=True)


def peer(arguments):
    for name, options in [PEER[row] for row in arguments.rows] if arguments.rows else PEER:
        cohort, taken = (
            load(name),
            ours(hpccpm.cpm, name, options, 3 if len(options) < 2 or name == "76" else 1),
        )
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            covariates = cohort[COVARIATES].to_dataarray().values.T
            np.savez(file, fc=cohort["fc"].values, target=cohort["score"].values, covariates=covariates)
            file.flush()
            command = [arguments.peer_python, "-m", "benchmarks.cpm_peer", file.name, json.dumps(options)]
            theirs = float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])
        print(f"{name} {options}: {taken:.2f} s, cccpm {theirs:.1f} s, {theirs / taken:.0f} x", flush=True)


def start(_):
    """Fresh processes: the help page, then the first row from a store, with its peak memory."""

    def run(*command):
        return subprocess.run([sys.executable, *command], capture_output=True, check=True, text=True).stdout

    print(f"hpccpm --help: {seconds(lambda: run('-m', 'hpccpm', '--help'), 9):.3f} s")
    with tempfile.TemporaryDirectory() as folder:
        store, job = Path(folder) / "cohort.zarr", Path(folder) / "job.yaml"
        hpccpm.save_cohort(load("1000"), store)
        job.write_text(
            "{analysis: cpm, cohort: cohort.zarr, output: out, target: score, permutations: 10000}"
        )
        calls = {
            "Python": f"hpccpm.cpm(hpccpm.open_cohort({str(store)!r}), 'score', permutations=10_000)",
            "hpccpm run": f"import hpccpm.cli; hpccpm.cli.main(['run', {str(job)!r}])",
        }
        for label, call in calls.items():
            started = time.perf_counter()
            status = run("-c", f"import hpccpm; {call}; print(open('/proc/self/status').read())")
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
            print(f"{label}: {time.perf_counter() - started:.1f} s with start-up, peak {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    groups = {group.__name__: group for group in (speed, studies, peer, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups), help=", ".join(groups))
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has cccpm")
    parser.add_argument("--rows", type=int, nargs="*", help="which of the peer's rows to run, from 0")
    arguments = parser.parse_args()
    for group in arguments.groups:
        groups[group](arguments)
