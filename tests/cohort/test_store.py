import json
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from hpccpm import InputError, make_cohort, open_cohort, save_cohort, simulate
from hpccpm.cohort import schema, store


@pytest.fixture
def saved(tmp_path):
    save_cohort(simulate(6, 70, missing=0.1), tmp_path / "cohort.zarr")
    return tmp_path / "cohort.zarr"


def test_any_phenotype_name_survives_the_store(tmp_path):
    names = [
        "subject",
        "fc",
        "edge",
        "node_x",
        "RT (ms/trial)",
        "50%2F",
        "..",
        "__x",
        "zarr.json",
        "größe",
        "a\\b",
    ]
    table = pd.DataFrame({name: [1.5, np.nan, number] for number, name in enumerate(names)})
    table = table.assign(Subject=[1, 2, 3], Key=[4, 5, 6], key=["a", "b", "c"], words=["é", None, "=x"])
    cohort = make_cohort(np.eye(3), table, id_column="key", edge_order="upper")
    save_cohort(cohort, tmp_path / "c.zarr")
    opened = open_cohort(tmp_path / "c.zarr")
    pd.testing.assert_frame_equal(schema.phenotype_table(opened), schema.phenotype_table(cohort))
    assert list(schema.phenotype_table(opened)) == list(table)
    assert opened["Subject"].values.tolist() == [1, 2, 3]
    folders = [path.name.casefold() for path in (tmp_path / "c.zarr").iterdir()]
    assert len(set(folders)) == len(folders)
    assert opened.subject.values.tolist() == ["a", "b", "c"]
    assert schema.fingerprint(opened) == schema.fingerprint(cohort)


def test_plain_xarray_opens_the_store_without_warnings(saved):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plain = xr.open_zarr(saved).load()
    np.testing.assert_array_equal(plain.fc, simulate(6, 70, missing=0.1).fc)
    assert plain.fc.encoding["chunks"] == (6, schema.TILE)
    assert plain.attrs["hpccpm_cohort_format"] == 1
    assert len(list(saved.rglob("*"))) <= 3 * len(plain.variables) + 2


def test_a_filtered_and_edited_cohort_can_replace_its_own_store(saved):
    cohort = open_cohort(saved)
    edited = cohort.isel(observation=[4, 1]).assign({"a/b": ("observation", ["x", "y"])})
    expected = cohort.fc.values[[4, 1]]
    save_cohort(edited, saved, overwrite=True)
    np.testing.assert_array_equal(open_cohort(saved).fc, expected)
    assert schema.phenotype(open_cohort(saved), "a/b").tolist() == ["x", "y"]


def test_nothing_is_replaced_unasked_and_only_a_store_ever_is(saved, tmp_path):
    with pytest.raises(InputError, match="already holds a cohort"):
        save_cohort(simulate(3, 4), saved)
    with pytest.raises(InputError, match="not a cohort store"):
        save_cohort(simulate(3, 4), tmp_path, overwrite=True)
    assert open_cohort(saved).sizes["observation"] == 6


def test_a_failed_write_leaves_the_old_store_and_no_litter(saved, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(store.zarr, "consolidate_metadata", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_cohort(simulate(3, 4), saved, overwrite=True)
    assert open_cohort(saved).sizes["observation"] == 6
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("chunk", ["fc/c.0.1", "score/c.0"])
def test_a_lost_chunk_is_not_read_as_missing_values(saved, chunk):
    (saved / chunk).unlink()
    with pytest.raises(InputError, match="damaged"):
        open_cohort(saved)


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    """A store of 3 x 4 small chunks, and what plain xarray reads from it."""
    path = tmp_path_factory.mktemp("tiled") / "cohort.zarr"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "TILE", 4)
        save_cohort(simulate(10, 6), path)
    return open_cohort(path), xr.open_zarr(path).load()


SLICES = st.slices(10).filter(lambda part: range(10)[part] and range(15)[part])
SELECTIONS = SLICES | st.integers(-10, 9) | st.lists(st.integers(0, 9), max_size=12)


@given(SELECTIONS, SELECTIONS)
def test_any_selection_reads_what_zarr_reads(tiled, rows, edges):
    ours, plain = (cohort.fc.variable.copy(deep=False)[rows, edges] for cohort in tiled)
    np.testing.assert_array_equal(ours.values, plain.values, strict=True)


def test_edges_of_a_replaced_store_never_meet_the_old_phenotypes(saved):
    old = open_cohort(saved)
    save_cohort(simulate(6, 70, seed=1), saved, overwrite=True)
    with pytest.raises(InputError, match="changed since it was opened"):
        old.fc.load()


def test_a_newer_format_is_refused(saved):
    metadata = json.loads((saved / "zarr.json").read_text())
    metadata["attributes"]["hpccpm_cohort_format"] = 2
    (saved / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="newer hpccpm"):
        open_cohort(saved)
