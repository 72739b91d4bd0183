import doctest

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from hpccpm.errors import InputError
from hpccpm.estimators import sparse_logistic_regression
from hpccpm.estimators.sparse_logistic_regression import SparseLogisticRegression
from tests import slr_reference

METHODS = pytest.mark.parametrize("method", ["variational", "laplace"])


def planted(count, width, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(3, 2, size=(count, width))
    return x, (x[:, 0] - x[:, 1] + x[:, 2] - 3 + rng.logistic(size=count) > 0).astype(int)


@parametrize_with_checks([SparseLogisticRegression(), SparseLogisticRegression(method="laplace")])
def test_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_example_runs():
    failed, attempted = doctest.testmod(sparse_logistic_regression)
    assert attempted > failed == 0


@METHODS
def test_probabilities_in_raw_units_match_the_transcription(method):
    x, y = planted(120, 10)
    model = SparseLogisticRegression(method).fit(x[:100], np.array(["control", "patient"])[y[:100]])
    expected = slr_reference.probabilities(x[:100], y[:100], x[100:], method=method)
    np.testing.assert_allclose(model.predict_proba(x[100:])[:, 1], expected, atol=1e-3)
    assert list(model.predict(x[100:])) == list(np.where(expected > 0.5, "patient", "control"))


@METHODS
@pytest.mark.parametrize("width", [16, 3000])
def test_planted_features_are_recovered_with_their_signs(method, width):
    weights = SparseLogisticRegression(method).fit(*planted(300, width)).coef_[0]
    assert set(np.argsort(-abs(weights))[:3]) == {0, 1, 2}
    assert list(np.sign(weights[:3])) == [1, -1, 1]
    assert np.count_nonzero(weights) < min(width, 40)


@METHODS
@pytest.mark.parametrize("width", [3, 400])
def test_separable_classes_give_finite_weights_and_no_errors(method, width):
    x, _ = planted(60, width)
    y = x[:, 0] > 3
    x[y, 0] += 5
    model = SparseLogisticRegression(method).fit(x, y)
    assert np.isfinite(model.coef_).all()
    assert model.predict_proba(x)[np.arange(60), y.astype(int)].min() > 0.9


@METHODS
@pytest.mark.parametrize("extra", [3, 200])
def test_constant_and_wholly_missing_features_change_nothing(method, extra):
    x, y = planted(90, 5)
    padded = np.column_stack([x, np.full((90, extra), 0.1), np.full(90, np.nan)])
    plain, model = (SparseLogisticRegression(method).fit(values, y) for values in (x, padded))
    assert not model.support_[5:].any()
    np.testing.assert_allclose(model.predict_proba(padded), plain.predict_proba(x), atol=1e-4)


@METHODS
@pytest.mark.parametrize("copies", [2, 60])
def test_duplicate_features_predict_as_one_does(method, copies):
    x, y = planted(150, 3)
    repeated = np.tile(x, copies)
    plain, model = (SparseLogisticRegression(method).fit(values, y) for values in (x, repeated))
    np.testing.assert_allclose(model.predict_proba(repeated), plain.predict_proba(x), atol=1e-3)


@METHODS
def test_with_every_feature_pruned_the_probability_is_a_half(method):
    x, y = np.array([[1.0], [1], [2], [2]] * 5), np.array([0, 1] * 10)
    model = SparseLogisticRegression(method).fit(x, y)
    assert not model.support_.any()
    assert (model.predict_proba(x) == 0.5).all()


def test_a_missing_value_takes_the_training_mean():
    x, y = planted(120, 6)
    x[np.random.default_rng(1).random(x.shape) < 0.1] = np.nan
    filled = np.where(np.isnan(x), np.nanmean(x[:100], axis=0), x)
    expected = slr_reference.probabilities(filled[:100], y[:100], filled[100:])
    found = SparseLogisticRegression().fit(x[:100], y[:100]).predict_proba(x[100:])[:, 1]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "classes", "message"),
    [
        ({}, 1, "one class: 0"),
        ({}, 3, "3 classes: 0, 1, 2"),
        ({"method": "l1"}, 2, "'variational' or 'laplace'"),
        ({"iterations": 0}, 2, "iterations=0"),
    ],
)
def test_mistakes_are_named(settings, classes, message):
    with pytest.raises(InputError, match=message):
        SparseLogisticRegression(**settings).fit(planted(30, 3)[0], np.arange(30) % classes)
