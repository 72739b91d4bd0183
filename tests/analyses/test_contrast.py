import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import hpccpm
from hpccpm.analyses import ANALYSES
from hpccpm.analyses.contrast_groups import specific_groups
from hpccpm.sampling.permutations import permuted_targets
from tests.abide_cohort import load_abide

SCORES = {"first": "anxiety", "second": "depression"}


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(subjects=150, nodes=25, effect=2, missing=0.02)


def refit(fc, group):
    """Leave-one-out (sign, subject) strengths, raw and less the training mean, and the common edges."""
    raw, centred, common = np.empty((2, len(fc))), np.empty((2, len(fc))), True
    for held_out in range(len(fc)):
        train = np.arange(len(fc)) != held_out
        filled = np.where(np.isnan(fc), np.nanmean(fc[train], axis=0, dtype=float), fc)
        t = stats.ttest_ind(filled[train & (group == 1)], filled[train & (group == 0)])
        masks = np.array([t.statistic > 0, t.statistic < 0]) & (t.pvalue < 0.01)
        raw[:, held_out], common = masks @ filled[held_out], common & masks
        centred[:, held_out] = raw[:, held_out] - masks @ filled[train].mean(axis=0)
    return raw, centred, common


def check_against_refit(cohort, result):
    group = result.observed.values
    raw, centred, common = refit(cohort.fc.values[result.row.values], group)
    np.testing.assert_allclose(result.strength[:2], centred, atol=1e-5)
    np.testing.assert_array_equal(result.common_network, common)
    expected = [roc_auc_score(group, each) for each in (centred[0], -centred[1], centred[0] - centred[1])]
    np.testing.assert_allclose(result.score.sel(metric="auc"), expected)
    return raw


def test_groups_are_those_high_on_one_score_alone_and_the_rest_are_accounted_for(cohort):
    result = hpccpm.contrast(cohort, **SCORES, outlier_sd=2.5, permutations=0)
    table = cohort[list(SCORES.values())].reset_coords(drop=True).to_dataframe()
    kept = table[(abs(stats.zscore(table, ddof=1)) <= 2.5).all(axis=1)]
    high = kept.rank(ascending=False, method="min") <= np.ceil(0.55 * len(kept))
    specific = high[high.anxiety != high.depression]
    assert result.row.values.tolist() == specific.index.tolist()
    assert result.observed.values.tolist() == specific.anxiety.tolist()
    reasons = pd.Series(result.excluded_reason.values)
    assert (reasons == "high on both").sum() == high.all(axis=1).sum()
    assert reasons.str.contains("beyond 2.5 SD").sum() == len(table) - len(kept) > 0


def test_held_out_strengths_the_null_and_the_published_tests_match_a_refit(cohort):
    result = hpccpm.contrast(cohort, **SCORES, procedure="wang", permutations=2)
    raw, fc = check_against_refit(cohort, result), cohort.fc.values[result.row.values].astype(float)
    permuted = permuted_targets(specific_groups(cohort, json.loads(result.settings))[0], 0)(range(1, 2))[0]
    null = roc_auc_score(permuted, [1, -1] @ refit(fc, permuted)[1])
    assert result.null.sel(model="combined", metric="auc")[1] == pytest.approx(null)
    common = result.common_network.values @ np.where(np.isnan(fc), np.nanmean(fc, axis=0), fc).T
    first = result.observed.values == 1
    tests = [stats.ttest_ind(*raw), *(stats.ttest_ind(each[first], each[~first]) for each in common)]
    np.testing.assert_allclose(result.published_t, [test.statistic for test in tests], rtol=1e-5)
    np.testing.assert_allclose(result.published_p, [test.pvalue for test in tests], rtol=1e-4)
    assert any("not valid" in note for note in result.notes)
    json.dumps(ANALYSES["contrast"].summary(result), allow_nan=False)


def test_verbal_against_performance_iq_on_abide_matches_a_refit(shared_data):
    abide = load_abide(shared_data)
    cohort = abide.isel(edge=slice(None, None, 4), observation=np.flatnonzero(abide.place == "NYU"))
    check_against_refit(cohort, hpccpm.contrast(cohort, first="VIQ", second="PIQ", permutations=0))


def test_the_networks_separate_the_groups_of_new_people_and_are_refused_on_their_own(cohort):
    found = hpccpm.contrast(cohort, **SCORES, permutations=0)
    others = hpccpm.simulate(subjects=600, nodes=25, effect=2, seed=1, population=0)
    result = hpccpm.contrast(others, **SCORES, edges=found, permutations=99, procedure="wang")
    assert result.p_value.sel(model="combined", metric="auc") == 0.01
    strengths = found.common_network.values @ others.fc.values[result.row.values].T
    np.testing.assert_allclose(result.strength[:2], strengths, atol=1e-4)
    json.dumps(ANALYSES["contrast"].summary(result), allow_nan=False)
    with pytest.raises(hpccpm.InputError, match="selected on"):
        hpccpm.contrast(cohort, **SCORES, edges=found)


def test_a_covariate_that_drives_the_groups_and_the_edges_is_controlled():
    cohort = hpccpm.simulate(subjects=300, nodes=25, effect=0, confound=1)
    cohort["restless"] = cohort.motion + 0.02 * np.random.default_rng(0).normal(size=300)
    plain, controlled = (
        hpccpm.contrast(cohort, first="restless", second="age", covariates=covariates, permutations=99)
        for covariates in ([], "motion")
    )
    assert plain.p_value[2, 0] == 0.01
    assert controlled.p_value[2, 0] > 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"second": "anxiety"}, "two different scores"),
        ({"second": "sex"}, "must be numbers"),
        ({"top": 0.995}, "Each group needs 3"),
    ],
)
def test_scores_that_give_no_two_groups_are_refused(cohort, changes, message):
    with pytest.raises(hpccpm.InputError, match=message):
        hpccpm.contrast(cohort, **SCORES | changes)
