import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn import metrics

from hpccpm.kernels.ranks import average_ranks
from hpccpm.kernels.scoring import make_nuisance, score
from tests.cpm_reference import partial_r, residuals


@given(arrays(float, st.integers(1, 200), elements=st.floats(-1e300, 1e300) | st.sampled_from([0.0, 1.0])))
def test_ranks_equal_scipys(values):
    np.testing.assert_array_equal(average_ranks(values), stats.rankdata(values))


def test_ranks_survive_an_outlier_that_crowds_the_rest_into_one_bucket():
    values = np.append(np.random.default_rng(0).standard_normal(500).round(2), 1e12)
    np.testing.assert_array_equal(average_ranks(values), stats.rankdata(values))


@pytest.mark.parametrize("offset", [0, 1e6])
def test_pooled_scores_equal_scipys_and_scikit_learns(offset):
    random = np.random.default_rng(0)
    truth = offset + random.integers(2, size=90).astype(float)
    guess = (truth + random.standard_normal(90)).round(1)
    expected = [
        stats.pearsonr(guess, truth).statistic,
        stats.spearmanr(guess, truth).statistic,
        metrics.r2_score(truth, guess),
        metrics.mean_absolute_error(truth, guess),
        metrics.roc_auc_score(truth, guess),
    ]
    np.testing.assert_allclose(
        score(guess[None, None], truth[None], make_nuisance(90), auc=True)[0, 0], expected
    )


def test_scores_within_sites_and_given_covariates_are_partial():
    random = np.random.default_rng(1)
    site, covariates = random.integers(4, size=90), random.standard_normal((90, 2))
    truth, guess = site + covariates[:, 0] + random.standard_normal((2, 90))
    sites, rank = np.eye(4)[site], lambda values: stats.rankdata(values, axis=0)
    error = residuals(guess - truth, sites)
    expected = [
        partial_r(guess, truth, np.hstack([sites, covariates])),
        partial_r(rank(guess), rank(truth), np.hstack([sites, rank(covariates)])),
        1 - error.var() / residuals(truth, sites).var(),
        np.abs(error).mean(),
    ]
    nuisance = make_nuisance(90, site, covariates * [1e8, 1e-8])
    np.testing.assert_allclose(score(guess[None, None], truth[None], nuisance)[0, 0], expected)


def test_predictions_that_only_know_the_site_score_zero_within_it():
    site = np.arange(30) % 3
    truth = site + np.random.default_rng(0).standard_normal(30)
    assert score(0.1 * site[None, None] + 0.7, truth[None], make_nuisance(30, site))[0, 0, :2].tolist() == [
        0,
        0,
    ]
