"""A first run that needs no data."""

import shlex
from pathlib import Path

import xarray as xr

import hpccpm
from hpccpm.clusters.config import Local
from hpccpm.job.layout import check_writable
from hpccpm.job.runner import run_job

JOB = """\
# Paths start from this file's folder.
analysis: cpm
cohort: cohort.zarr
output: results
target: score
cv: 10
permutations: 1000  # Raise this and run again: only the new ones are computed.
seed: 0
"""


def run_demo(folder: Path) -> None:
    """Files that are already in the folder are used as they are."""
    check_writable(folder.absolute())
    store, job = folder / "cohort.zarr", folder / "job.yaml"
    if job.exists() and not store.exists():
        raise hpccpm.InputError(f"{job} is not the demo's. Give another folder: hpccpm demo FOLDER")
    if not store.exists():
        print(f"Simulating 1,000 subjects with 268 nodes and a planted network, in {store}", flush=True)
        hpccpm.save_cohort(hpccpm.simulate(subjects=1000, nodes=268), store)
    cohort = hpccpm.open_cohort(store)
    if "planted" not in cohort.variables:
        raise hpccpm.InputError(f"{store} is not the demo's. Give another folder: hpccpm demo FOLDER")
    if not job.exists():
        job.write_text(JOB)
    print(f"Running {job}. The first time, compiling adds about a minute.", flush=True)
    result = run_job(job, cluster=Local())
    if isinstance(result, xr.Dataset) and "selection_frequency" in result:
        found = (result["selection_frequency"] == 1).any("network").values
        planted = cohort["planted"].values != 0
        print(
            f"\nEvery fold selected {found.sum():,} edges, among them {(found & planted).sum():,} "
            f"of the {planted.sum():,} that were planted."
        )
    print(f"To try other settings, edit the job and run: hpccpm run {shlex.quote(str(job))} --overwrite")
