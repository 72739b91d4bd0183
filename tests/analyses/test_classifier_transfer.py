import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import hpccpm
from hpccpm.analyses.classification_tables import summary, tables
from hpccpm.errors import InputError

SETTINGS = {"target": "diagnosis", "threshold": 0.05, "covariates": ["age", "sex"], "bootstraps": 0}


def apply(cohort, classifier, **settings):
    return hpccpm.apply_classifier(cohort, classifier, **{"permutations": 0, "bootstraps": 0} | settings)


@pytest.fixture(scope="module")
def cohort():
    cohort = hpccpm.simulate(subjects=150, nodes=12, effect=0.8, sites=3, missing=0.02)
    return cohort.assign(half=("observation", np.arange(150) // 75))


@pytest.fixture(scope="module")
def new(cohort):
    return cohort.isel(observation=slice(75, None))


@pytest.fixture(scope="module")
def classifier(cohort):
    return hpccpm.classify(cohort.isel(observation=slice(75)), cv=3, **SETTINGS)


@pytest.mark.parametrize("column", ["half", "site"])
def test_a_saved_classifier_gives_what_a_fold_trained_on_its_subjects_gives(cohort, column, tmp_path):
    crossed = hpccpm.classify(cohort, cv=column, **SETTINGS)
    held_out = crossed.fold.values[0] == 0
    saved = hpccpm.classify(cohort.isel(observation=~held_out), cv=3, **SETTINGS)
    saved.to_zarr(tmp_path / "result.zarr", consolidated=False)
    applied = apply(cohort.isel(observation=held_out), tmp_path)
    np.testing.assert_allclose(applied.probability[0], crossed.probability[0, held_out], atol=1e-6)


def test_it_is_scored_and_tested_against_the_new_labels(new, classifier):
    result = apply(new, classifier, permutations=199)
    assert result.pooled_score[0] == pytest.approx(roc_auc_score(new.diagnosis, result.probability[0]))
    assert result.p_value[0] == 0.005
    assert abs(result.null[:, 0].mean() - 0.5) < 0.03


def test_one_unlabelled_subject_gets_the_probability_that_it_gets_in_a_cohort(new, classifier):
    two = (
        new.isel(observation=[4, 5]).drop_vars("diagnosis").assign(age=("observation", [new.age[4], np.nan]))
    )
    result = apply(two, classifier)
    assert result.probability.item() == pytest.approx(apply(new, classifier).probability[0, 4].item())
    assert list(tables(result)["excluded"].reason) == ["no age"]
    assert "scores" not in summary(result)


def test_classes_under_other_names_must_be_matched_up(new, classifier):
    renamed = new.assign(diagnosis=2 - new.diagnosis)
    with pytest.raises(InputError, match="Set `positive` to the one that stands for '1'"):
        apply(renamed, classifier)
    np.testing.assert_allclose(apply(renamed, classifier, positive=1).score, apply(new, classifier).score)


def test_edges_are_matched_by_number_not_by_position(new, classifier):
    reordered = apply(new.isel(edge=slice(None, None, -1)), classifier)
    np.testing.assert_allclose(reordered.probability, apply(new, classifier).probability)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new, cohort: cohort, "selected on 75 of the 150"),
        (lambda new, cohort: new.drop_vars("age"), "no phenotype 'age'"),
        (lambda new, cohort: new.assign(sex=(new.sex == "M") * 1), "knows only F, M"),
        (lambda new, cohort: new.isel(edge=slice(2)), "of the classifier's edges"),
        (lambda new, cohort: hpccpm.simulate(subjects=20, nodes=13), "has 12 nodes"),
    ],
)
def test_a_cohort_that_does_not_fit_is_refused(new, cohort, classifier, change, message):
    with pytest.raises(InputError, match=message):
        apply(change(new, cohort), classifier)


def test_another_kind_of_result_is_refused(new, classifier):
    with pytest.raises(InputError, match="Give one of classify"):
        apply(new, apply(new, classifier))


def test_relatives_of_the_training_subjects_are_refused():
    twins = hpccpm.simulate(subjects=80, nodes=12, families=40)
    elder, younger = (twins.isel(observation=slice(start, None, 2)) for start in (0, 1))
    with pytest.raises(InputError, match="relatives of 40"):
        apply(younger, hpccpm.classify(elder, cv=3, **SETTINGS))
