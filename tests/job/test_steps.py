import os
import shutil

import numpy as np
import pytest

import hpccpm
from tests.commands import refusal, saved_result, status, succeed, write_yaml


@pytest.fixture
def study(tmp_path, cohort):
    """Selects a network on one cohort, and scores it on another."""
    other = hpccpm.simulate(subjects=40, nodes=30, seed=1, population=0)
    hpccpm.save_cohort(other, tmp_path / "other.zarr")

    def write(first=(), second=(), **defaults):
        steps = {
            "state": {"analysis": "cpm", "cv": 5, **dict(first)},
            "again": {"analysis": "cpm", "cohort": "other.zarr", "cv": 4, "edges": "state", **dict(second)},
        }
        keys = {
            "cohort": "cohort.zarr",
            "output": "out",
            "target": "score",
            "threshold": 0.1,
            "permutations": 20,
        }
        return write_yaml(tmp_path / "study.yaml", **keys | defaults, steps=steps)

    return write


def test_a_step_gets_an_earlier_steps_result(study, cohort, tmp_path):
    results = hpccpm.run_job(study())
    shared = {"target": "score", "threshold": 0.1, "permutations": 20}
    network = hpccpm.cpm(cohort, cv=5, **shared)
    expected = hpccpm.cpm(hpccpm.open_cohort(tmp_path / "other.zarr"), cv=4, edges=network, **shared)
    assert list(results) == ["state", "again"]
    np.testing.assert_allclose(saved_result(tmp_path / "out" / "again")["null"], expected["null"], atol=1e-6)
    assert status(tmp_path / "out" / "again")["state"] == "finished"


def test_a_change_is_refused_before_any_step_runs_and_overwrite_redoes_only_what_it_touches(study, tmp_path):
    hpccpm.run_job(study())
    assert "step again: " in refusal("run", study(first={"permutations": 40}, second={"seed": 1}))
    assert saved_result(tmp_path / "out" / "state").sizes["permutation"] == 20
    assert succeed("run", study(second={"seed": 1}), "--overwrite").count("already up to date") == 1
    assert "already up to date" not in succeed("run", study(first={"permutations": 40}, second={"seed": 1}))

    shutil.rmtree(tmp_path / "out" / "state")
    changed = study(first={"permutations": 40, "cv": 3}, second={"seed": 1})
    assert "the content of edges has changed" in refusal("run", changed)


def test_a_later_steps_mistake_is_found_before_the_first_step_runs(study, tmp_path):
    message = refusal("run", study(second={"edges": None, "target": "scroe"}))
    assert "step again: " in message
    assert not (tmp_path / "out").exists()


def test_a_dry_run_checks_and_times_steps_that_need_earlier_results(study, tmp_path):
    assert "20 permutations of step again" in succeed("run", study(), "--dry-run")
    assert "Did you mean 'score'?" in refusal("run", study(second={"target": "scroe"}), "--dry-run")
    assert not (tmp_path / "out").exists()


def test_a_file_is_found_beside_the_job_and_known_by_its_content(job, tmp_path):
    mask = np.triu(np.random.default_rng(0).random((30, 30)) < 0.5, 1)
    np.save(tmp_path / "mask.npy", mask | mask.T)
    hpccpm.run_job(job(edges="mask.npy"))
    (tmp_path / "mask.npy").rename(tmp_path / "moved.npy")
    assert "already up to date" in succeed("run", job(edges="moved.npy"))
    np.save(tmp_path / "moved.npy", ~(mask | mask.T | np.eye(30, dtype=bool)))
    assert "the content of edges has changed" in refusal("run", job(edges="moved.npy"))


def test_ingest_is_a_job_whose_output_is_the_store(tmp_path):
    random = np.random.default_rng(0)
    for subject in range(4):
        np.save(tmp_path / f"sub-{subject}.npy", np.corrcoef(random.normal(size=(6, 50))))
    job = write_yaml(tmp_path / "job.yaml", analysis="ingest", paths="*.npy", output="cohort.zarr")
    succeed("run", job, "--dry-run")
    assert not list(tmp_path.glob("cohort.zarr*"))
    succeed("run", job)
    assert hpccpm.open_cohort(tmp_path / "cohort.zarr")["fc"].shape == (4, 15)
    assert status(tmp_path / "cohort.zarr")["state"] == "finished"
    assert "already up to date" in succeed("run", job)

    os.remove(tmp_path / "sub-3.npy")
    assert "files has changed" in refusal("run", job)
    succeed("run", job, "--overwrite")
    assert hpccpm.open_cohort(tmp_path / "cohort.zarr")["fc"].shape == (3, 15)
