import numpy as np
import pytest

from hpccpm import InputError
from hpccpm.errors import HpccpmWarning
from hpccpm.sampling.sample import prepare_sample
from tests.cohorts import cohort_with


def test_everyone_left_out_is_named_with_the_first_reason_that_applies():
    y, motion = np.linspace(1, 2, 30), np.linspace(0, 1, 30) ** 2
    y[[0, 1, 4]], motion[2] = [np.nan, -999, 50], np.nan
    cohort = cohort_with(y=y, motion=motion, hand=["left"] + ["right"] * 28 + ["left"]).copy(deep=True)
    cohort["fc"][3, :14], cohort["fc"][5, :13] = np.nan, np.nan
    sample = prepare_sample(cohort, "y", covariates=["motion"], where={"hand": "right"}, outlier_sd=3)
    assert dict(zip(sample.excluded["row"], sample.excluded["reason"], strict=True)) == {
        0: "filtered out by hand",
        1: "no y",
        2: "no motion",
        3: "over 20% of edges missing",
        4: "y beyond 3 SD",
        29: "filtered out by hand",
    }
    assert list(sample.excluded["subject"]) == list(cohort["subject"].values[sample.excluded["row"]])
    np.testing.assert_array_equal(sample.target, y[5:29])


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ({"min": 3, "max": 9}, range(3, 10)),
        ([0, 2, 4, 6, 8], range(0, 10, 2)),
        ({"not": [0, 1]}, range(2, 12)),
    ],
)
def test_filters_keep_the_rows_that_they_describe(condition, rows):
    assert list(prepare_sample(cohort_with(age=range(12)), "y", where={"age": condition}).rows) == list(rows)


def test_the_reciprocal_says_that_it_reverses_direction():
    sample = prepare_sample(cohort_with(y=np.arange(1.0, 11)), "y", transform="reciprocal")
    np.testing.assert_allclose(sample.target, 1 / np.arange(1, 11))
    assert "reverses direction" in sample.notes[0]


def test_text_coded_and_site_covariates_become_categories():
    cohort = cohort_with(
        sex=["F", "M"] * 9, code=[1, 2, 3] * 6, scanner=np.repeat([10, 20, 70], 6), age=range(18)
    )
    sample = prepare_sample(cohort, "y", covariates=["sex", "code", "scanner", "age"], categorical=["code"])
    assert sample.covariates.shape == (18, 2 + 3 + 3 + 1)


@pytest.mark.parametrize("name", ["SITE_ID", "Family_ID"])
def test_an_undeclared_site_or_family_gets_a_warning(name):
    cohort = cohort_with(age=range(12)).assign({name: ("observation", np.arange(12) // 3)})
    with pytest.warns(HpccpmWarning, match=name):
        prepare_sample(cohort, "y")


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("Age", {}, "Did you mean 'age'"),
        ("same", {}, "nothing to predict"),
        ("group", {}, "3 different values"),
        ("age", {"transform": "log"}, "above 0"),
        ("age", {"covariates": ["age"]}, "both the target and a covariate"),
        ("age", {"covariates": ["months"]}, "explain all"),
        ("age", {"where": {"group": "A"}}, "Did you mean 'a'"),
        ("age", {"where": {"age": {"max": 2}}}, "Only 3 observations"),
        ("age", {"where": {"age": {"minimum": 2}}}, "Did you mean 'min'"),
        ("age", {"covariates": ["typed"]}, "mostly numbers.*'ten'"),
        ("endless", {}, "infinite"),
    ],
)
def test_mistakes_are_named(target, options, message):
    cohort = cohort_with(age=range(12), months=range(0, 144, 12), same=1, group=list("abc") * 4).assign(
        typed=("observation", [*"12121212121", "ten"]), endless=("observation", [*range(11), np.inf])
    )
    with pytest.raises(InputError, match=message):
        prepare_sample(cohort, target, **options)
