import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import hpccpm
from tests import cpm_reference as reference


@parametrize_with_checks([hpccpm.CPMRegressor()])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", ["positive", "negative", "combined"])
def test_cross_validating_it_gives_cpms_predictions(model):
    cohort = hpccpm.simulate(60, 20, effect=0.6, planted_share=0.1, missing=0.05)
    result = hpccpm.cpm(cohort, "score", cv=KFold(4), standardize_edges=True, permutations=0, bootstraps=0)
    estimator = hpccpm.CPMRegressor(model=model, standardize_edges=True)
    predictions = cross_val_predict(estimator, cohort["fc"].values, cohort["score"].values, cv=KFold(4))
    np.testing.assert_allclose(predictions, result["prediction"].sel(model=model)[0], atol=1e-6)


def test_float64_edges_keep_their_detail_under_a_large_offset():
    random = np.random.default_rng(0)
    target = random.standard_normal(50)
    fc = 1e9 + random.standard_normal((50, 30)) + np.outer(target, random.normal(0, 0.5, 30))
    fitted = hpccpm.CPMRegressor().fit(fc, target)
    expected, networks = reference.fit_fold(fc, target, np.ones(50, bool))
    np.testing.assert_array_equal([fitted.positive_edges_, fitted.negative_edges_], networks)
    np.testing.assert_allclose(fitted.predict(fc), expected[2], atol=1e-5)
    np.testing.assert_allclose(fc @ fitted.coef_ + fitted.intercept_, expected[2], atol=1e-4)
