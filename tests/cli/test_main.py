import subprocess
import sys

import numpy as np
import pandas as pd

from hpccpm.cli import exit_status
from hpccpm.errors import warn
from tests.commands import refusal, saved_result, succeed, write_yaml


def test_help_lists_the_commands_without_loading_numpy():
    words = [sys.executable, "-X", "importtime", "-m", "hpccpm", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    for name in ("demo", "simulate", "ingest", "info", "run", "submit", "status", "cancel"):
        assert f"    {name} " in done.stdout
    assert "argparse" in done.stderr
    assert not any(heavy in done.stderr for heavy in ("numpy", "pydantic", "dask"))


def test_a_warning_is_one_plain_sentence(capsys):
    def twice():
        warn("SITE looks like a site.")
        warn("SITE looks like a site.")

    assert exit_status(twice) == 0
    assert capsys.readouterr().err == "Warning: SITE looks like a site.\n"


def test_the_demo_finds_its_planted_network_and_leaves_other_folders_alone(tmp_path):
    printed = succeed("demo", tmp_path / "demo")
    result = saved_result(tmp_path / "demo" / "results")
    assert result["p_value"].sel(model="combined", metric="r") == 1 / 1001
    assert "that were planted" in printed
    assert "already up to date" in succeed("demo", tmp_path / "demo")

    (tmp_path / "job.yaml").write_text("mine")
    assert "not the demo's" in refusal("demo", tmp_path)


def test_abide_from_ingest_to_the_predictions_of_cccpm(shared_data, tmp_path):
    abide = shared_data / "abide"
    reference = pd.read_csv(abide / "age_predictions_cccpm.tsv", sep="\t")
    phenotypes = pd.read_csv(abide / "Phenotypic_V1_0b_preprocessed1.csv")[["FILE_ID", "AGE_AT_SCAN"]]
    phenotypes = phenotypes[phenotypes["FILE_ID"] != "no_filename"]
    phenotypes.merge(reference[["FILE_ID", "fold"]], how="left").to_csv(tmp_path / "table.csv", index=False)
    succeed(
        *("ingest", abide / "cc200_fisher_z.npy", "--order", abide / "cc200_subjects.txt"),
        *("--edge-order", "upper", "--phenotypes", tmp_path / "table.csv", "--id-column", "FILE_ID"),
        *("--output", tmp_path / "abide.zarr"),
    )
    keys = {"analysis": "cpm", "cohort": "abide.zarr", "output": "age", "target": "AGE_AT_SCAN"}
    succeed("run", write_yaml(tmp_path / "job.yaml", **keys, cv="fold", permutations=200))

    result = saved_result(tmp_path / "age").isel(repeat=0).swap_dims(observation="subject")
    for model in ("positive", "negative", "combined"):
        predicted = result["prediction"].sel(model=model, subject=reference["FILE_ID"].to_list())
        np.testing.assert_allclose(predicted, reference[model], atol=0.002, rtol=0)
    assert result["p_value"].sel(model="combined", metric="r") == 1 / 201
