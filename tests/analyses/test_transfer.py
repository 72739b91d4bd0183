import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

import hpccpm
from hpccpm.errors import InputError

QUICK = {"permutations": 0, "bootstraps": 0}
COMBINED_R = {"model": "combined", "metric": "r"}


@pytest.fixture(scope="module")
def cohorts():
    cohort = hpccpm.simulate(180, 30, effect=0.5, missing=0.01)
    cohort["level"] = np.exp(cohort["score"] / cohort["score"].std() / 3)
    return cohort.isel(observation=slice(120)), cohort.isel(observation=slice(120, None))


@pytest.fixture(scope="module")
def fitted(cohorts):
    return hpccpm.cpm(cohorts[0], target="score", **QUICK)


def partial_r(first, second, covariates):
    design = sm.add_constant(np.asarray(covariates, float))
    return stats.pearsonr(*(sm.OLS(np.asarray(each), design).fit().resid for each in (first, second)))[0]


def test_predictions_and_scores_match_a_plain_fit_on_the_first_cohort(cohorts, fitted):
    old, new = (pd.DataFrame(each["fc"].values.astype(float)) for each in cohorts)
    old, new = (each.fillna(old.mean()).to_numpy() for each in (old, new))
    r, p = stats.pearsonr(old, cohorts[0]["score"].values[:, None])
    masks = np.array([(p < 0.01) & (r > 0), (p < 0.01) & (r < 0)]).T
    result, truth = hpccpm.transfer(cohorts[1], model=fitted, target="score", **QUICK), cohorts[1]["score"]
    for name, columns in ("positive", [0]), ("negative", [1]), ("combined", [0, 1]):
        guess = (
            LinearRegression()
            .fit(old @ masks[:, columns], cohorts[0]["score"])
            .predict(new @ masks[:, columns])
        )
        np.testing.assert_allclose(result["prediction"].sel(model=name)[0], guess, atol=1e-5)
        expected = [stats.pearsonr(guess, truth)[0], stats.spearmanr(guess, truth)[0]]
        expected += [r2_score(truth, guess), mean_absolute_error(truth, guess)]
        np.testing.assert_allclose(result["score"].sel(model=name), expected, atol=1e-5)


def test_partial_r_and_its_p_value_match_least_squares(cohorts, fitted):
    new = cohorts[1].assign(noise=("observation", np.random.default_rng(1).normal(size=60)))
    new["noise"] += 0.2 * new["score"] / new["score"].std() + new["age"]
    result = hpccpm.transfer(
        new, model=fitted, target="noise", covariates=["age", "sex"], permutations=1999, bootstraps=0
    )
    guess, terms = result["prediction"].values[2, 0], np.c_[new["age"], new["sex"] == "M"]
    assert result["score"].sel(COMBINED_R) == pytest.approx(partial_r(guess, new["noise"], terms))
    fit = sm.OLS(new["noise"].values, sm.add_constant(np.c_[guess, terms])).fit()
    assert result["p_value"].sel(COMBINED_R) == pytest.approx(
        stats.t.sf(fit.tvalues[1], fit.df_resid), abs=0.03
    )


def test_masks_predict_by_strength_and_have_no_error_scores(cohorts):
    new = cohorts[1].fillna(0)
    result = hpccpm.transfer(new, model=new["planted"], target="diagnosis", **QUICK)
    guess = new["fc"].values @ new["planted"].values
    assert list(result["metric"].values) == ["r", "spearman", "auc"]
    assert result["score"].sel(model="combined", metric="auc") == pytest.approx(
        roc_auc_score(new["diagnosis"], guess)
    )
    np.testing.assert_allclose(result["prediction"].values[:2].sum(axis=0)[0], guess, atol=1e-4)


def test_stated_power_matches_simulation(cohorts, fitted):
    result = hpccpm.transfer(cohorts[1], model=fitted, target="score", expected_r=0.25, **QUICK)
    x, noise = np.random.default_rng(0).normal(size=(2, 60, 5000))
    for r, power in (0.25, result["power"]), (float(result["detectable_r"]), 0.8):
        p = stats.pearsonr(x, r * x + np.sqrt(1 - r**2) * noise, alternative="greater").pvalue
        assert (p < 0.05).mean() == pytest.approx(float(power), abs=0.025)


def test_a_reciprocal_model_keeps_its_transform_and_its_direction(cohorts):
    model = hpccpm.cpm(cohorts[0], target="level", transform="reciprocal", **QUICK)
    same = hpccpm.transfer(cohorts[1], model=model, target="level", **QUICK)
    other = hpccpm.transfer(cohorts[1], model=model, target="score", **QUICK)
    np.testing.assert_allclose(same["observed"], 1 / cohorts[1]["level"])
    assert same["score"].sel(model="combined", metric="q2") > 0
    assert other["score"].sel(COMBINED_R) > 0.3
    assert "q2" not in other["metric"]


def test_one_of_several_targets_is_taken_by_name(cohorts, fitted):
    both = hpccpm.cpm(cohorts[0], target=["age", "score"], **QUICK)
    results = [hpccpm.transfer(cohorts[1], model=each, target="score", **QUICK) for each in (both, fitted)]
    np.testing.assert_allclose(results[0]["score"], results[1]["score"], atol=1e-6)
    with pytest.raises(InputError, match="several targets"):
        hpccpm.transfer(cohorts[1], model=both, target="level")


def test_training_subjects_are_caught_by_id_by_scan_and_by_family(cohorts, fitted):
    with pytest.raises(InputError, match="selected on 120 of the 120"):
        hpccpm.transfer(cohorts[0], model=fitted, target="score")
    allowed = hpccpm.transfer(cohorts[0], model=fitted, target="score", allow_circular=True, **QUICK)
    assert any(note.startswith("Circular") for note in allowed.attrs["notes"])
    copied = cohorts[1].copy(deep=True)
    copied["fc"][4] = cohorts[0]["fc"].values[9]
    with pytest.raises(InputError, match="the same scan as sub-0010"):
        hpccpm.transfer(copied, model=fitted, target="score")
    twins = hpccpm.simulate(60, 30, effect=0.6, families=30)
    model = hpccpm.cpm(twins.isel(observation=slice(0, None, 2)), target="score", **QUICK)
    with pytest.raises(InputError, match="relatives of 30 of the 30"):
        hpccpm.transfer(twins.isel(observation=slice(1, None, 2)), model=model, target="score")


def test_edges_that_the_cohort_lacks_count_as_missing_up_to_a_limit(cohorts, fitted):
    used = np.flatnonzero(fitted["whole_sample_network"].any("network"))
    blanked = cohorts[1].copy(deep=True)
    blanked["fc"][:, used[0]] = np.nan
    lacking = cohorts[1].drop_isel(edge=used[0]).isel(edge=slice(None, None, -1))
    results = [hpccpm.transfer(each, model=fitted, target="score", **QUICK) for each in (blanked, lacking)]
    np.testing.assert_allclose(results[0]["prediction"], results[1]["prediction"])
    with pytest.raises(InputError, match="The cohort lacks"):
        hpccpm.transfer(cohorts[1].drop_isel(edge=used[::2]), model=fitted, target="score")


def test_a_job_runs_every_network_analysis(tmp_path):
    hpccpm.save_cohort(hpccpm.simulate(120, 24, effect=0.6, sites=3), tmp_path / "cohort.zarr")
    sites = sorted(set(hpccpm.open_cohort(tmp_path / "cohort.zarr")["site"].values))
    old, new = {"site": sites[:2]}, {"site": sites[2]}
    steps = {
        "plain": {"analysis": "cpm", "where": old},
        "adjusted": {"analysis": "cpm", "where": old, "covariates": ["age"]},
        "applied": {"analysis": "transfer", "model": "plain", "where": new},
        "groups": {"analysis": "strength", "edges": "plain", "where": new, "target": "diagnosis"},
        "sums": {"analysis": "strength", "edges": "plain", "target": None},
        "versus": {"analysis": "compare", "first": "plain", "second": "adjusted"},
        "stable": {"analysis": "stability"},
        "places": {"analysis": "anatomy", "result": "plain"},
    }
    job = {"cohort": "cohort.zarr", "output": "out", "target": "score", "permutations": 99, "bootstraps": 50}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"steps": steps}))
    hpccpm.run_job(tmp_path / "job.yaml")
    out = tmp_path / "out"
    for name in steps:
        assert len(pd.read_csv(out / name / "scores.tsv", sep="\t"))
    summary = json.loads((out / "applied" / "summary.json").read_text())
    again = hpccpm.transfer(
        hpccpm.open_cohort(tmp_path / "cohort.zarr"), model=out / "plain", target="score", where=new, **QUICK
    )
    assert summary["scores"][0]["score"] == pytest.approx(float(again["score"][0, 0]))
    assert np.loadtxt(out / "places" / "positive_mask.txt").shape == (24, 24)


def test_a_model_of_age_transfers_to_held_out_abide_sites(shared_data):
    folder = shared_data / "abide"
    ids = (folder / "cc200_subjects.txt").read_text().split()
    table = pd.read_csv(next(folder.glob("Phenotypic*.csv"))).set_index("FILE_ID").loc[ids].reset_index()
    cohort = hpccpm.make_cohort(
        np.load(folder / "cc200_fisher_z.npy"),
        table[["FILE_ID", "SITE_ID", "AGE_AT_SCAN", "SEX", "func_mean_fd"]],
        id_column="FILE_ID",
        site_column="SITE_ID",
        edge_order="upper",
    )
    sites = sorted(table["SITE_ID"].str.partition("_")[0].unique())
    held_out = list(table["SITE_ID"][table["SITE_ID"].str.partition("_")[0].isin(sites[1::2])].unique())
    design = {"target": "AGE_AT_SCAN", "covariates": ["func_mean_fd", "SEX"]}
    model = hpccpm.cpm(cohort, where={"SITE_ID": {"not": held_out}}, **design, **QUICK)
    result = hpccpm.transfer(cohort, model=model, where={"SITE_ID": held_out}, permutations=999, **design)

    own = table.iloc[result["row"].values]
    terms = pd.get_dummies(own[["func_mean_fd", "SEX", "SITE_ID"]], drop_first=True)
    combined = result.sel(COMBINED_R)
    print(model.attrs["title"], result.attrs["title"], *result.attrs["notes"], sep="\n")
    print(combined[["score", "interval", "p_value"]].data_vars)
    assert combined["score"] == pytest.approx(partial_r(combined["prediction"][0], own["AGE_AT_SCAN"], terms))
    assert combined["interval"][0] > 0.1
    assert combined["p_corrected"] == 0.001
