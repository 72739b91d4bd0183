"""The papers' studies in jobs/, on the cohorts that their headers make, with fewer nodes and resamples."""

import re
import shlex
from pathlib import Path

import numpy as np
import yaml

import hpccpm
from hpccpm.cli import main

JOBS = Path(__file__).parents[1] / "jobs"


def run_reduced(name, folder, monkeypatch, resamples, *flags):
    monkeypatch.chdir(folder)
    text = (JOBS / name).read_text()
    for command in re.findall(r"^#\s+hpccpm (simulate .*)", text, re.MULTILINE):
        main([*shlex.split(command), "--nodes", "40", *flags])
    job = yaml.safe_load(text)
    for keys in (job, *job["steps"].values()):
        keys.update({key: resamples for key in ("permutations", "random_edge_sets") if key in keys})
        keys.update({"random_lesions": 99, "pairs": False} if keys.get("analysis") == "lesion" else {})
    Path(name).write_text(yaml.safe_dump(job | {"bootstraps": 20}, sort_keys=False))
    return hpccpm.run_job(name)


def test_wang_s_study_finds_the_lobe_that_was_planted(tmp_path, monkeypatch):
    steps = run_reduced("wang.yaml", tmp_path, monkeypatch, 99)
    drop = steps["lesions"].p_drop.sel(model="combined", metric="r").to_series()
    assert drop.idxmin() == "limbic"
    assert drop["limbic"] <= 0.02
    for name in ("prediction", "controlled", "replication_frozen"):
        assert steps[name].p_value.sel(model="combined", metric="r") <= 0.05


def test_takagi_s_study_finds_the_edges_that_were_shared(tmp_path, monkeypatch):
    steps = run_reduced("takagi.yaml", tmp_path, monkeypatch, 19, "--planted-shared", "0.5")
    task, trait = (hpccpm.open_cohort(f"takagi/{name}.zarr").planted.values for name in ("task", "hcp"))
    found = [1, -1] @ steps["shared"].common_network.values
    shared = task * (task == trait)
    assert (found * shared == 1).sum() >= 0.7 * np.count_nonzero(shared)
    assert (found * shared == 1).sum() >= 0.8 * np.count_nonzero(found)
    assert steps["shared"].p_value == 0.05
    assert steps["patients"].p_corrected.sel(network="shared") == 0.05
