import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import hpccpm
from hpccpm import InputError
from hpccpm.cohort import schema
from hpccpm.cohort.summary import describe
from hpccpm.errors import HpccpmWarning
from hpccpm.ingestion import workspace
from hpccpm.ingestion.phenotypes import set_phenotypes
from tests.ingestion.samples import LABELS, assert_edges, notes, series, table, write, z

EXPECTED = [z(series(seed)) for seed in range(1, 5)]


@pytest.fixture
def files(data):
    return [write(data / f"sub-0{seed}.tsv", table(series(seed), LABELS)) for seed in range(1, 5)]


@pytest.fixture
def ages(tmp_path):
    return write(tmp_path / "ages.csv", "ID,age\n4,44\n2,22\n1,-999\n9,99\n")


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that workers read."""
    names, read_scan = [], workspace.read_scan
    monkeypatch.setattr(
        workspace, "read_scan", lambda scan, *rest: names.append(scan.path.name) or read_scan(scan, *rest)
    )
    return names


def test_phenotypes_are_joined_by_id_and_the_unmatched_are_reported(files, ages, data, tmp_path):
    with pytest.warns(HpccpmWarning) as caught:
        cohort = hpccpm.ingest(data, phenotypes=ages, id_column="id", output=tmp_path / "c")
    assert_edges(cohort, EXPECTED)
    np.testing.assert_array_equal(cohort.age, [np.nan, 22, np.nan, 44])
    assert cohort.subject.values.tolist() == ["1", "2", "sub-03", "4"]
    assert [str(warning.message) for warning in caught] == [
        "Unmatched in ages.csv, and kept without its phenotypes: sub-03.",
        "In ages.csv, 1 row matched no file: 9.",
    ]
    assert "3 of 4 subjects in ages.csv" in describe(cohort)
    assert "22 (1), 44 (1); 2 missing" in describe(cohort)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ages.csv", "c", "data"]


def test_real_bids_participants_are_joined(ingest, files, shared_data):
    cohort = ingest(files[:2], phenotypes=shared_data / "formats/bids/participants.tsv")
    assert (cohort.age.values.tolist(), cohort.sex.values.tolist()) == ([26, 24], ["F", "M"])


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("ID,age\n1,5\n1,6\n", {}, "duplicate rows for ID '1', on lines 2 and 3"),
        ("ID,age\n7,5\n8,6\n", {}, "No ID in column 'ID'"),
        ("ID,age\n1,5\n", {"id_column": "IDs"}, "Did you mean 'ID'"),
        ("ID,age\n1,5\n", {"site_column": "site"}, "no column 'site'"),
        ("who,age\n1,5\n", {}, "--id-column"),
    ],
)
def test_a_table_that_cannot_be_joined_stops_ingest_before_it_reads(
    ingest, files, ages, reads, text, settings, message
):
    with pytest.raises(InputError, match=message):
        ingest(phenotypes=write(ages, text), **settings)
    assert not reads


def test_tables_may_overlap_but_not_disagree(ingest, files, ages, tmp_path):
    other = tmp_path / "more.xlsx"
    pd.DataFrame({"who": ["sub-03", "sub-02"], "age": [33, 22], "iq": [103, 102]}).to_excel(
        other, index=False
    )
    cohort = ingest(phenotypes=[ages, other], id_column=["ID", "who"])
    np.testing.assert_array_equal([cohort.age, cohort.iq], [[np.nan, 22, 33, 44], [np.nan, 102, 103, np.nan]])
    with pytest.raises(InputError, match=r"'age' of 22.*, but an earlier table gives 23"):
        ingest(phenotypes=[write(ages, "ID,age\n2,23\n"), other], id_column=["ID", "who"])


def test_runs_and_sessions_are_one_subject_combined_or_apart(ingest, data, ages):
    runs = [series(0, 30), series(1, 60), series(2, 30)]
    for name, run in zip(["ses-1_run-1", "ses-1_run-2", "ses-2_run-1"], runs, strict=True):
        write(data / f"sub-1_{name}_ts.tsv", table(run, LABELS))
    first, second, third = map(z, runs)
    with pytest.raises(InputError, match="--repeats"):
        ingest()
    assert_edges(whole := ingest(repeats="combine"), [(first + 2 * second + third) / 4])
    assert (whole.frames_kept.item(), whole.runs_combined.item()) == (120, 3)
    write(ages, "ID,session,age\n1,ses-02,12\n1,ses-01,10\n")
    assert_edges(
        sessions := ingest(repeats="combine-runs", phenotypes=ages), [(first + 2 * second) / 3, third]
    )
    assert sessions.age.values.tolist() == [10, 12]
    assert_edges(apart := ingest(repeats="separate", phenotypes=ages), [first, second, third])
    assert schema.phenotype_table(apart)[["subject", "run", "age"]].values.tolist() == [
        ["1", "1", 10],
        ["1", "2", 10],
        ["1", "1", 12],
    ]


@pytest.mark.parametrize("second", ["sub-1.tsv", "SUB-01.csv"])
def test_two_spellings_of_one_id_are_not_two_people(ingest, files, data, second):
    write(data / second, table(series(9), LABELS))
    with pytest.raises(InputError, match="ambiguous"):
        ingest()


def test_bad_files_are_listed_together_and_good_ones_not_read_again(ingest, files, reads, tmp_path):
    good = files[1].read_text()
    write(files[1], good[:-50])
    write(files[2], "")
    with pytest.raises(InputError, match=r"(?s)2 of 4 .*sub-02.tsv: line 41.*sub-03.tsv: it is empty"):
        ingest()
    assert not (tmp_path / "cohort.zarr").exists()
    write(files[1], good)
    reads.clear()
    cohort = ingest(exclude=["3"])
    assert reads == ["sub-02.tsv"]
    assert_edges(cohort, [EXPECTED[0], EXPECTED[1], EXPECTED[3]])
    assert "by --exclude: sub-03" in notes(cohort)


def test_kept_work_is_not_reused_for_a_changed_file_or_setting(ingest, files):
    write(files[3], "")
    for settings in {"drop_volumes": 5}, {}:
        with pytest.raises(InputError, match="empty"):
            ingest(**settings)
    write(files[0], table(series(4), LABELS))
    assert_edges(ingest(skip_unreadable=True), [EXPECTED[3], *EXPECTED[1:3]])


def test_a_killed_ingest_resumes(ingest, files, data, tmp_path, reads):
    code = """
import os, signal, sys, hpccpm
from hpccpm.ingestion import workspace
read_scan, count = workspace.read_scan, iter(range(9))
def dying(*given):
    return os.kill(os.getpid(), signal.SIGKILL) if next(count) == 3 else read_scan(*given)
workspace.read_scan = dying
with hpccpm.execution(block_size=1, cores=1):
    hpccpm.ingest(sys.argv[1], output=sys.argv[2])
"""
    assert (
        subprocess.run([sys.executable, "-c", code, data, tmp_path / "cohort.zarr"]).returncode
        == -signal.SIGKILL
    )
    assert_edges(ingest(), EXPECTED)
    assert len(reads) == 1
    assert not (tmp_path / "cohort.zarr.work").exists()


def test_ingest_runs_on_a_dask_client(ingest, files):
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        assert_edges(ingest(), EXPECTED)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2


def test_appending_reads_only_the_new_subjects(ingest, files, ages, reads):
    ingest(files[:2], phenotypes=write(ages, "ID,site\n1,a\n2,b\n3,a\n4,c\n"), site_column="site")
    write(files[3], table(series(4)[:, ::-1], LABELS[::-1]))
    reads.clear()
    cohort = ingest(phenotypes=ages, append=True)
    assert sorted(reads) == ["sub-03.tsv", "sub-04.tsv"]
    assert_edges(cohort, EXPECTED)
    assert (cohort.site.values.tolist(), schema.site_column(cohort)) == (list("abac"), "site")
    assert_edges(ingest(phenotypes=ages, append=True), EXPECTED)


@pytest.mark.parametrize(
    ("name", "labels", "settings", "message"),
    [
        ("sub-05.tsv", LABELS, {"detrend": True}, "--detrend at its default"),
        ("sub-05.tsv", list("abcdef"), {}, "not in the store"),
        ("sub-01_again.tsv", LABELS, {}, "already in"),
    ],
)
def test_appending_something_unlike_the_store_is_refused(
    ingest, files, tmp_path, name, labels, settings, message
):
    ingest()
    with pytest.raises(InputError, match=message):
        ingest(write(tmp_path / name, table(series(5), labels)), append=True, **settings)
    assert_edges(hpccpm.open_cohort(tmp_path / "cohort.zarr"), EXPECTED)


def test_a_correction_replaces_values_but_a_blank_does_not(ingest, files, ages):
    cohort = ingest(phenotypes=write(ages, "ID,age\n1,11\n2,22\n3,33\n4,44\n"))
    with pytest.warns(HpccpmWarning) as caught:
        edited = set_phenotypes(
            cohort, write(ages, "ID,age,iq\nsub-01,12,100\nsub-02,,101\nsub-03,n/a,102\n")
        )
    np.testing.assert_array_equal([edited.age, edited.iq], [[12, 22, np.nan, 44], [100, 101, 102, np.nan]])
    assert "Replaced 2 values of 'age', for 1, 3." in [str(each.message) for each in caught]
    assert edited.fc.equals(cohort.fc)
    assert cohort.age.values.tolist() == [11, 22, 33, 44]
