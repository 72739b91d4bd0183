import json
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import hpccpm
from hpccpm.cohort.schema import fingerprint
from hpccpm.job import output as output_module
from tests.block_gate import Gate
from tests.commands import (
    assert_same_result,
    refusal,
    saved_result,
    start,
    status,
    succeed,
    wait_for,
    write_yaml,
)

ROOT = str(Path(__file__).parents[2])


def contents(folder):
    visible = (path for path in folder.rglob("*") if not {"checkpoints", ".hpccpm"} & set(path.parts))
    return {path: path.read_bytes() for path in visible if path.is_file()}


def computed_by(job, **options):
    """The units of each kind that running the job computes."""
    counts = {}

    @contextmanager
    def observer(progress):
        yield lambda: None
        counts[progress.work.name] = counts.get(progress.work.name, 0) + progress.computed

    with hpccpm.execution(observers=(observer,)):
        hpccpm.run_job(job, **options)
    return {name: count for name, count in counts.items() if count}


def test_a_run_prints_its_scores_and_saves_what_the_function_returns(job, cohort, tmp_path):
    printed, out = succeed("run", job()), tmp_path / "out"
    expected = hpccpm.cpm(cohort, target="score", cv=5, permutations=50)
    saved = saved_result(out)
    assert_same_result(saved, expected)
    assert set(saved.variables) == set(expected.variables)
    assert expected.attrs["title"] in printed
    assert f"{expected['score'].sel(model='combined', metric='r').item():.3f}" in printed
    assert json.loads((out / "summary.json").read_text())
    assert len(pd.read_csv(out / "predictions.tsv", sep="\t")) == 60

    record = yaml.safe_load((out / "resolved-job.yaml").read_text())
    assert record["fingerprints"] == {"cohort": fingerprint(cohort)}
    assert record["settings"]["standardize_edges"] is False
    assert record["versions"]["numpy"] == np.__version__
    assert status(out)["state"] == "finished"


def test_more_permutations_update_the_result_and_only_the_new_ones_are_computed(job, cohort, tmp_path):
    hpccpm.run_job(job())
    assert computed_by(job()) == {}
    assert computed_by(job(permutations=80)) == {"permutations": 30}
    assert_same_result(
        saved_result(tmp_path / "out"), hpccpm.cpm(cohort, target="score", cv=5, permutations=80)
    )


def test_any_other_change_is_refused_but_a_moved_cohort_or_a_spelt_out_default_is_none(job, cohort, tmp_path):
    hpccpm.run_job(job())
    before = contents(tmp_path / "out")
    assert "seed was 0 and is now 1" in refusal("run", job(seed=1, permutations=80))
    assert "permutations was 50" in refusal("run", job(permutations=20))
    shutil.copytree(tmp_path / "cohort.zarr", tmp_path / "moved.zarr")
    assert "already up to date" in succeed("run", job(cohort="moved.zarr", threshold=0.01))
    cohort["fc"][3, 3] += 0.5
    hpccpm.save_cohort(cohort, tmp_path / "cohort.zarr", overwrite=True)
    assert "the content of cohort has changed" in refusal("run", job())
    assert contents(tmp_path / "out") == before


def test_overwrite_replaces_our_files_only_and_reuses_no_stale_block(job, cohort, tmp_path):
    out = tmp_path / "out"
    hpccpm.run_job(job())
    stale = set(out.glob("checkpoints/permutations-*"))
    theirs = [out / "notes.tsv", out / "checkpoints" / "mine.txt"]
    for path in theirs:
        path.write_text("mine")
    assert computed_by(job(seed=1), overwrite=True)["permutations"] == 50
    assert_same_result(saved_result(out), hpccpm.cpm(cohort, target="score", cv=5, permutations=50, seed=1))
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    assert stale
    assert not any(path.exists() for path in stale)


@pytest.mark.parametrize("name", ["summary.json", "predictions.tsv", "result.zarr", "resolved-job.yaml"])
def test_a_file_that_no_run_wrote_is_never_replaced(job, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(hpccpm.InputError, match=f"{name} .*not written by"):
        hpccpm.run_job(job(), overwrite=True)
    assert contents(tmp_path / "out") == {tmp_path / "out" / name: b"mine"}


def test_the_old_result_stays_when_its_replacement_fails(job, tmp_path, monkeypatch):
    hpccpm.run_job(job())
    before = contents(tmp_path / "out")
    assert "Did you mean 'score'?" in refusal("run", job(target="scroe"), "--overwrite")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(output_module, "write_table", full_disk)
    assert "No space left on device" in refusal("run", job(seed=1), "--overwrite")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("moves", range(1, 8))
def test_a_run_stopped_while_moving_files_into_place_is_completed_by_the_next(
    job, tmp_path, monkeypatch, moves
):
    hpccpm.run_job(job())
    remaining = iter(range(moves))

    def interrupted(move):
        def attempt(source, target):
            if ".hpccpm-ready" in f"{source}{target}" and next(remaining, None) is None:
                raise KeyboardInterrupt
            move(source, target)

        return attempt

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(os, "rename", interrupted(os.rename))
        patch.setattr(os, "replace", interrupted(os.replace))
        hpccpm.run_job(job(permutations=60))
    assert computed_by(job(permutations=60)) == {}
    assert saved_result(tmp_path / "out").sizes["permutation"] == 60
    assert not list((tmp_path / "out").glob(".hpccpm-*"))


def test_a_mistaken_job_leaves_nothing_behind_to_block_the_corrected_one(job, tmp_path):
    assert "Did you mean 'score'?" in refusal("run", job(target="scroe", output="runs/out"))
    assert not (tmp_path / "runs").exists()
    assert "is a Zarr store" in refusal("run", job(output="cohort.zarr"))
    assert "No job has run" in refusal("status", tmp_path / "runs")


def test_the_null_is_the_same_after_cancel_sigkill_and_resuming(job, cohort, tmp_path):
    gate, out = Gate(tmp_path / "gate"), tmp_path / "out"
    install = f"block_gate.install({str(gate.folder)!r})"
    prelude = f"import sys; sys.path.append({ROOT!r}); from tests import block_gate; {install}"

    @contextmanager
    def running(block_size, blocks):
        cluster = write_yaml(tmp_path / "local.yaml", kind="local", cores=2, block_size=block_size)
        target = len(gate.computed()) + blocks
        gate.allow(blocks)
        process = start(
            "run", job(permutations=300), "--cluster", cluster, log=tmp_path / "log", prelude=prelude
        )
        try:
            wait_for(lambda: len(gate.computed()) >= target or process.poll() is not None)
            assert process.poll() is None, (tmp_path / "log").read_text()
            yield process
        finally:
            process.kill()
            process.wait()

    with running(block_size=10, blocks=4) as process:
        assert f"process {process.pid}" in refusal("run", job(permutations=300))
        assert status(out)["state"] == "running"
    assert status(out)["state"] == "stopped"
    assert "unfinished work" in refusal("run", job(permutations=300, seed=1))

    with running(block_size=7, blocks=4) as process:
        assert "Cancelled" in succeed("cancel", out)
        assert process.wait(60) == 130
    assert status(out)["state"] == "cancelled"

    finished = sum(len(range(*block["units"])) for block in gate.computed())
    assert computed_by(job(permutations=300))["permutations"] == 300 - finished
    assert not gate.repeated()
    assert_same_result(saved_result(out), hpccpm.cpm(cohort, target="score", cv=5, permutations=300))
