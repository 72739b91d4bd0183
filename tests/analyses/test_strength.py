import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.metrics import roc_auc_score

import hpccpm
from hpccpm.cohort.schema import phenotype_table
from hpccpm.errors import InputError

QUICK = {"permutations": 0, "bootstraps": 0}


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(80, 24, effect=0.08, missing=0.02)


def test_strength_is_the_sum_of_edges_with_missing_ones_at_their_mean(cohort):
    fc = pd.DataFrame(cohort["fc"].values.astype(float))
    fc, signs = fc.fillna(fc.mean()).to_numpy(), cohort["planted"].values
    result = hpccpm.strength(cohort, edges=signs)
    np.testing.assert_allclose(
        result["strength"], [fc @ (signs > 0), fc @ (signs < 0), fc @ signs], atol=1e-9
    )


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_correlations_and_p_values_match_scipy(cohort, alternative):
    result = hpccpm.strength(
        cohort,
        edges=cohort["planted"],
        target="age",
        alternative=alternative,
        permutations=1999,
        bootstraps=0,
    ).sel(network="positive")
    for metric, test in ("r", stats.pearsonr), ("spearman", stats.spearmanr):
        r, p = test(result["strength"], cohort["age"], alternative=alternative)
        assert result["score"].sel(metric=metric) == pytest.approx(r)
        assert result["p_value"].sel(metric=metric) == pytest.approx(p, abs=0.035)


def test_two_groups_match_the_t_test_and_cohens_d(cohort):
    result = hpccpm.strength(cohort, edges=cohort["planted"], target="sex", permutations=1999, bootstraps=500)
    result = result.sel(network="combined", metric="r")
    men, women = (result["strength"].values[cohort["sex"] == sex] for sex in "MF")
    test = stats.ttest_ind(men, women)
    d = (men.mean() - women.mean()) / np.sqrt((len(men) * men.var() + len(women) * women.var()) / 78)
    assert (result["t"], result["cohens_d"]) == pytest.approx((test.statistic, d))
    assert result["p_value"] == pytest.approx(test.pvalue, abs=0.035)
    assert result["auc"] == pytest.approx(roc_auc_score(cohort["sex"], result["strength"]))
    assert result["group_mean"].sel(group="M") == pytest.approx(men.mean())
    margin = 1.96 * np.sqrt(1 / len(men) + 1 / len(women) + d**2 / 160)
    np.testing.assert_allclose(result["cohens_d_interval"], [d - margin, d + margin], atol=0.12)


@pytest.mark.parametrize(
    ("design", "target", "covariates", "formula"),
    [({"sites": 3}, "diagnosis", ["age", "sex"], "site + age + sex"), ({"trials": 8}, "even", [], "subject")],
)
def test_adjusted_group_differences_match_least_squares(design, target, covariates, formula):
    cohort = hpccpm.simulate(40, 24, **design)
    cohort["even"] = "observation", np.arange(cohort.sizes["observation"]) % 2
    result = hpccpm.strength(cohort, edges=cohort["planted"], target=target, covariates=covariates, **QUICK)
    result = result.sel(network="negative")
    table = phenotype_table(cohort).assign(
        strength=result["strength"].values, higher=result["observed"].values
    )
    fit = smf.ols(f"strength ~ higher + {formula}", table).fit()
    expected = fit.params["higher"], fit.tvalues["higher"], fit.params["higher"] / np.sqrt(fit.scale)
    assert (result["difference"], result["t"], result["cohens_d"]) == pytest.approx(expected)


def test_circular_or_empty_networks_and_settings_without_a_target_are_refused(cohort):
    own = hpccpm.cpm(cohort, target="score", threshold=0.2, **QUICK)
    for settings, message in [
        ({"edges": own, "target": "diagnosis"}, "selected on 80 of the 80"),
        ({"edges": 0 * cohort["planted"], "target": "score"}, "no edges"),
        ({"edges": cohort["planted"], "covariates": ["age"]}, "needs a `target`"),
    ]:
        with pytest.raises(InputError, match=message):
            hpccpm.strength(cohort, **settings)
