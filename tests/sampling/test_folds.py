import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as splitters

from hpccpm import InputError
from hpccpm.sampling.folds import make_folds
from hpccpm.sampling.sample import prepare_sample
from tests.cohorts import cohort_with

FAMILIES = {"family_column": "home"}


def folds_of(cohort, cv, **options):
    return make_folds(cohort, prepare_sample(cohort, "y", cv=cv), cv, **options)


@settings(max_examples=25)
@given(st.integers(20, 300), st.integers(2, 12), st.integers(1, 4))
def test_folds_are_as_even_as_whole_families_allow(size, count, family_size):
    home = np.arange(size + 30) // family_size
    folds = folds_of(cohort_with(nodes=3, home=home, declare=FAMILIES), count, repeats=2).fold
    for fold in folds:
        assert np.ptp(np.bincount(fold, minlength=count)) <= family_size
        assert len(set(zip(home, fold, strict=True))) == home.max() + 1
    assert (folds[0] != folds[1]).any()


def test_leave_one_out_holds_out_all_of_a_subjects_rows():
    cohort = cohort_with(id=np.repeat(list("abcdefgh"), 3), declare={"id_column": "id"})
    np.testing.assert_array_equal(folds_of(cohort, "loo").fold[0], np.repeat(range(8), 3))


def test_a_splitter_sees_the_rows_before_exclusions():
    y = np.arange(20.0)
    y[:3] = np.nan
    np.testing.assert_array_equal(
        folds_of(cohort_with(y=y), splitters.KFold(4)).fold[0], np.arange(3, 20) // 5
    )


def test_an_unseeded_splitter_follows_the_seed():
    cohort, splitter = cohort_with(age=range(30)), splitters.RepeatedKFold(n_splits=3, n_repeats=2)
    first, again, other = (folds_of(cohort, splitter, seed=seed).fold for seed in (1, 1, 2))
    assert first.shape == (2, 30)
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_folds_that_depend_on_the_target_are_never_frozen_under_free_permutation():
    cohort = cohort_with(y=[0, 1, 1] * 10)
    plain, once = folds_of(cohort, splitters.KFold(5)), folds_of(cohort, splitters.StratifiedKFold(5))
    assert plain.strata is None
    assert plain.redraw is None
    np.testing.assert_array_equal(once.strata, once.fold[0])
    permuted = np.repeat([0.0, 1, 1], 10)
    for repeated in (
        folds_of(cohort, splitters.RepeatedStratifiedKFold(n_splits=5, n_repeats=2)),
        folds_of(cohort, 5, repeats=2, stratified=True),
    ):
        assert [np.bincount(fold, permuted).tolist() for fold in repeated.redraw(permuted)] == [[4] * 5] * 2


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (splitters.KFold(5, shuffle=True), "different folds"),
        ("visit", "different folds"),
        (splitters.ShuffleSplit(3), "does not partition"),
        (splitters.TimeSeriesSplit(3), "does not partition"),
        (splitters.StratifiedKFold(3), "cannot split"),
        (16, "more folds than"),
        ("lopsided", "only 2 of 30"),
    ],
)
def test_unsafe_or_impossible_folds_are_refused(cv, message):
    cohort = cohort_with(
        home=np.arange(30) // 2, visit=[1, 2] * 15, lopsided=np.arange(30) > 1, declare=FAMILIES
    )
    with pytest.raises(InputError, match=message):
        folds_of(cohort, cv)


def test_ready_made_folds_may_be_stratified_so_targets_are_permuted_within_them():
    cohort = cohort_with(part=np.arange(30) % 5, alone=range(30))
    for cv in "part", splitters.PredefinedSplit(np.arange(30) % 5):
        np.testing.assert_array_equal(folds_of(cohort, cv).strata, np.arange(30) % 5)
    assert folds_of(cohort, "alone").strata is None
