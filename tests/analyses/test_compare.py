import numpy as np
import pytest
from scipy import stats

import hpccpm
from hpccpm.errors import InputError
from hpccpm.kernels.steiger import steiger_z

RUN = {"target": "score", "permutations": 99, "bootstraps": 0}
COMBINED_R = {"model": "combined", "metric": "r"}


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(150, 24, effect=0.5)


@pytest.fixture(scope="module")
def whole(cohort):
    return hpccpm.cpm(cohort, **RUN)


def test_each_result_keeps_its_own_scores():
    cohort = hpccpm.simulate(90, 24, effect=0.5, sites=3, families=20)
    results = [hpccpm.cpm(cohort, repeats=2, **RUN), hpccpm.cpm(cohort, covariates=["age", "sex"], **RUN)]
    result = hpccpm.compare(results[0], second=results[1], bootstraps=20)
    np.testing.assert_allclose(result["score"], [each["score"] for each in results], atol=1e-9)


def test_shared_subjects_are_paired_by_id_and_match_scipys_paired_bootstrap(cohort, whole):
    part = hpccpm.cpm(cohort.isel(observation=slice(None, 29, -1), edge=slice(150)), **RUN)
    result = hpccpm.compare(whole, second=part, bootstraps=1000).sel(COMBINED_R)
    one, other, truth = (
        whole["prediction"].values[2, 0, 30:],
        part["prediction"].values[2, 0, ::-1],
        cohort["score"].values[30:],
    )

    def difference(one, other, truth, axis=-1):
        return stats.pearsonr(one, truth, axis=axis)[0] - stats.pearsonr(other, truth, axis=axis)[0]

    expected = stats.bootstrap((one, other, truth), difference, paired=True, method="percentile", rng=0)
    assert result["difference"] == pytest.approx(difference(one, other, truth))
    np.testing.assert_allclose(
        result["conditional_interval"], expected.confidence_interval, atol=expected.standard_error / 3
    )
    z = abs(result["difference"]) / expected.standard_error / np.sqrt(result["inflation"])
    assert result["inflation"] >= 1 + 10 / 9
    assert result["p_value"] == pytest.approx(2 * stats.norm.sf(z), abs=0.04)
    assert result["steiger_z"] == pytest.approx(
        steiger_z(*np.corrcoef([truth, one, other])[[0, 0, 1], [1, 2, 2]], 120)
    )


def test_a_result_equals_itself_and_beats_one_without_the_planted_edges(cohort, whole):
    same = hpccpm.compare(whole, second=whole, bootstraps=50)
    assert (same["p_value"] == 1).all()
    assert not same["steiger_z"].any()
    noise = cohort.assign(fc=cohort["fc"].copy(data=hpccpm.simulate(150, 24, seed=5)["fc"].values))
    result = hpccpm.compare(whole, second=hpccpm.cpm(noise, **RUN), bootstraps=300).sel(COMBINED_R)
    assert result["p_corrected"] < 0.05
    assert result["interval"][0] > 0


def test_leave_one_out_varies_at_least_as_much_as_the_two_nulls_differ(cohort):
    noise = cohort.isel(observation=slice(60)).assign(score=cohort["age"][:60])
    results = [hpccpm.cpm(noise, cv="loo", threshold=threshold, **RUN) for threshold in (0.01, 0.012)]
    result = hpccpm.compare(results[0], second=results[1], bootstraps=400).sel(COMBINED_R)
    spread = float((results[0]["null"] - results[1]["null"]).sel(COMBINED_R).std())
    assert np.diff(result["conditional_interval"]) < 3 * spread < np.diff(result["interval"])


def test_frozen_models_need_no_widening_and_different_targets_have_no_error_scores(cohort):
    results = [
        hpccpm.transfer(cohort, model=cohort["planted"], **RUN | {"target": name})
        for name in ("score", "age")
    ]
    result = hpccpm.compare(results[0], second=results[1], bootstraps=20)
    assert (result["inflation"] == 1).all()
    assert list(result["metric"].values) == ["r", "spearman"]
    assert "steiger_z" not in result


def test_results_that_cannot_be_compared_are_refused(cohort, whole):
    trials = hpccpm.simulate(12, 24, trials=4)
    reordered = trials.isel(observation=np.arange(48).reshape(12, 4)[:, ::-1].ravel())
    for first, second, message in [
        (whole, hpccpm.cpm(hpccpm.simulate(30, 24, seed=3), **RUN), "share 0 subjects"),
        (whole, hpccpm.cpm(cohort, **RUN | {"permutations": 0}), "at least 99"),
        (whole, hpccpm.anatomy(whole), "second is a result of anatomy"),
        (hpccpm.cpm(trials, **RUN), hpccpm.cpm(reordered, **RUN), "different orders"),
    ]:
        with pytest.raises(InputError, match=message):
            hpccpm.compare(first, second=second)
