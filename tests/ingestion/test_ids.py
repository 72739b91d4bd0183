from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpccpm import InputError
from hpccpm.ingestion.ids import ids_in_paths, match_ids


def owners(names, known, pattern=None):
    found = ids_in_paths([Path("/study_2/data", name) for name in names], 2, known, pattern)
    pairs = match_ids(found, known, "table")
    return [pairs.get(name) for name in found]


@pytest.mark.parametrize(
    ("names", "known", "expected"),
    [
        (["sub-01_ts.csv", "sub-10_ts.csv", "sub-101_ts.csv"], ["1", "10", "0"], ["1", "10", None]),
        (["7.txt", "08.txt"], ["sub-007", "SUB-8"], ["sub-007", "SUB-8"]),
        (["sub-01.csv", "sub-1.csv"], ["1", "01"], ["01", "1"]),
        (["UM_1_005_cc200.1D", "UM_1_006_cc200.1D"], ["UM_1_005", "UM_1_006"], ["UM_1_005", "UM_1_006"]),
        (["UM_1_0050_x.1D", "NYU_0051_x.1D", "UM_2_0052_x.1D"], ["50", "51", "52", "1"], ["50", "51", "52"]),
        (["101-2.csv", "102.csv", "103.csv"], ["101", "102", "103"], [None, "102", "103"]),
        (["A_1_2.csv", "A_2.csv"], ["A_1", "A_2"], [None, "A_2"]),
        (["s10.csv", "s2.csv"], ["s1", "s2"], [None, "s2"]),
        (["1_run_2.csv", "2_run_1.csv"], ["1", "2"], ["1", "2"]),
        (["a/ts.csv", "b/ts.csv"], ["b", "a"], ["a", "b"]),
        (["a/rest1.csv", "a/rest2.csv", "b/rest1.csv"], ["b", "a"], ["a", "a", "b"]),
        (["ROISignals_Sub_001.mat", "ROISignals_Sub_002.mat"], ["2", "1"], ["1", "2"]),
        (["sub-NDARINVA1_x.tsv"], ["NDAR_INVA1"], ["NDAR_INVA1"]),
        (["Pitt_0050003_rois_cc200.1D"], ["Pitt_0050003", "Pitt_0050004"], ["Pitt_0050003"]),
    ],
)
def test_files_go_to_their_own_rows_and_never_to_a_shorter_id(names, known, expected):
    assert owners(names, known) == expected


@given(
    st.sets(st.integers(0, 1200), min_size=2, max_size=12),
    st.sampled_from(["sub-{:04}_a.tsv", "fc_{}_v2.csv", "{}/x.txt"]),
)
def test_numbered_subjects_always_find_themselves(numbers, form):
    known = [str(number) for number in numbers]
    assert owners([form.format(number) for number in numbers], known) == known


@pytest.mark.parametrize(
    ("names", "known", "message"),
    [
        (["sub-001.csv"], ["1", "01"], "ambiguous"),
        (["1_2.csv", "2_1.csv"], ["1", "2"], "--id-pattern"),
        (["sub-01/sub-02.csv"], ["1", "2"], "two subjects"),
    ],
)
def test_an_ambiguous_id_is_refused(names, known, message):
    with pytest.raises(InputError, match=message):
        owners(names, known)


def test_a_pattern_settles_it():
    assert owners(["1_2.csv", "2_1.csv"], ["1", "2"], r"_(\d+)") == ["2", "1"]
