import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hpccpm
from hpccpm.cli import main
from hpccpm.cli.cohorts import SIMULATION_OPTIONS
from hpccpm.cohort import schema


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_abide_goes_in_as_a_stack_and_as_raw_files_and_they_agree(shared_data, tmp_path, capsys):
    abide = shared_data / "abide"
    table = abide / "Phenotypic_V1_0b_preprocessed1.csv"
    common = ["--phenotypes", table, "--id-column", "FILE_ID", "--output"]
    stack = [abide / "cc200_fisher_z.npy", "--order", abide / "cc200_subjects.txt", "--edge-order", "upper"]
    assert run("ingest", *stack, *common, tmp_path / "stack") == 0
    printed = capsys.readouterr().out
    for finding in (
        "77 rows matched no file",
        "UM_1_0050279 = UM_1_0050286",
        "'SITE_ID' looks like a site",
    ):
        assert finding in printed
    assert (
        run("ingest", abide / "rois_cc200", "--atlas", abide / "CC200.nii.gz", *common, tmp_path / "raw") == 0
    )
    stacked, raw = (hpccpm.open_cohort(tmp_path / name) for name in ("stack", "raw"))
    np.testing.assert_array_equal(stacked.fc, np.load(abide / "cc200_fisher_z.npy"))
    rows = pd.Index(stacked.subject.values).get_indexer(raw.subject.values)
    assert len(rows) == 44
    np.testing.assert_allclose(
        raw.fc, stacked.fc.values[rows], rtol=2**-10, atol=1e-6
    )  # The stack is float16.
    original = pd.read_csv(table).set_index("FILE_ID")
    for cohort in stacked, raw:
        np.testing.assert_allclose(
            cohort.AGE_AT_SCAN, original.loc[cohort.subject.values, "AGE_AT_SCAN"], rtol=1e-14
        )
    assert schema.phenotype(stacked, "subject")[0] == 50003
    assert stacked.FIQ.min() > 0


def test_ingest_reads_on_the_workers_of_a_cluster(shared_data, tmp_path):
    (tmp_path / "cluster.yaml").write_text("kind: local\n")
    files = sorted((shared_data / "abide/rois_cc200").iterdir())[:3]
    assert run("ingest", *files, "--output", tmp_path / "there", "--cluster", tmp_path / "cluster.yaml") == 0
    assert run("ingest", *files, "--output", tmp_path / "here") == 0
    assert hpccpm.open_cohort(tmp_path / "there").equals(hpccpm.open_cohort(tmp_path / "here"))


def test_simulate_then_info_describe_the_same_cohort(tmp_path, capsys):
    assert run("simulate", tmp_path / "s", "--subjects", 12, "--nodes", 6, "--sites", 2) == 0
    written = capsys.readouterr().out
    assert run("info", tmp_path / "s") == 0
    described = capsys.readouterr().out
    assert "12 observations of 12 subjects; 6 nodes, 15 edges" in described
    assert described in written
    assert run("simulate", tmp_path / "s") == 2


def test_simulate_offers_every_setting_of_the_function():
    assert list(SIMULATION_OPTIONS) == list(inspect.signature(hpccpm.simulate).parameters)


def test_phenotypes_are_added_to_a_store(tmp_path):
    hpccpm.save_cohort(cohort := hpccpm.simulate(3, 4), tmp_path / "s")
    (tmp_path / "new.csv").write_text("id,iq,centre\n3,90,b\n1,110,a\n")
    assert run("phenotypes", tmp_path / "s", tmp_path / "new.csv", "--site-column", "centre") == 0
    edited = hpccpm.open_cohort(tmp_path / "s")
    np.testing.assert_array_equal(edited.iq, [110, np.nan, 90])
    assert schema.site_column(edited) == "centre"
    assert edited.fc.equals(cohort.fc)


def test_atlas_writes_the_node_table(shared_data, tmp_path):
    assert run("atlas", shared_data / "abide/CC200.nii.gz", "--output", tmp_path / "nodes.tsv") == 0
    assert pd.read_csv(tmp_path / "nodes.tsv", sep="\t")["value"].tolist() == list(range(1, 201))


@pytest.mark.parametrize("command", ["ingest", "simulate"])
def test_help_needs_no_heavy_import(command):
    code = (
        f"import sys; sys.modules['numpy'] = None; from hpccpm.cli import main; main(['{command}', '--help'])"
    )
    assert (
        "--overwrite"
        in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )
