import doctest
import json
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold

import hpccpm
from hpccpm.analyses import ANALYSES, cpm_study
from hpccpm.sampling.permutations import permuted_targets
from hpccpm.sampling.sample import prepare_sample
from tests import cpm_reference as reference
from tests.cohorts import cohort_with

QUICK = {"permutations": 0, "bootstraps": 0}
COMBINED_R = {"model": "combined", "metric": "r"}


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(subjects=83, nodes=20, effect=0.6, planted_share=0.1, confound=0.5, missing=0.02)


@pytest.fixture(scope="module")
def abide(shared_data):
    folder = shared_data / "abide"
    table = pd.read_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv").set_index("FILE_ID")
    table = table.loc[(folder / "cc200_subjects.txt").read_text().split(), ["AGE_AT_SCAN", "SITE_ID"]]
    expected = pd.read_csv(folder / "age_predictions_cccpm.tsv", sep="\t", index_col="FILE_ID")
    table = table.assign(fold=expected["fold"].reindex(table.index, fill_value=0)).reset_index()
    fc = np.load(folder / "cc200_fisher_z.npy")
    return hpccpm.make_cohort(
        fc, table, id_column="FILE_ID", site_column="SITE_ID", edge_order="upper"
    ), expected


def test_the_docstring_example_runs():
    assert doctest.testmod(import_module("hpccpm.analyses.cpm")) == (0, 4)


def test_abide_age_matches_cccpm_and_is_weaker_within_sites(abide):
    cohort, expected = abide
    result = hpccpm.cpm(cohort, "AGE_AT_SCAN", cv="fold", **QUICK)
    assert list(result["subject"].values) == list(expected.index)
    assert list(result["excluded_reason"].values) == ["over 20% of edges missing"] * 3
    np.testing.assert_allclose(
        result["prediction"][:, 0].T, expected[list(result["model"].values)], atol=0.002
    )
    np.testing.assert_allclose(result["pooled_score"].sel(metric="r"), [0.2097, 0.1687, 0.5520], atol=1e-4)
    assert result["score"].sel(COMBINED_R) == pytest.approx(0.32, abs=0.005)
    at_nyu = expected[cohort["SITE_ID"].values[result["row"]] == "NYU"]
    assert result["site_score"].sel(site="NYU", **COMBINED_R) == pytest.approx(
        at_nyu["age"].corr(at_nyu["combined"]), abs=1e-4
    )


@pytest.mark.parametrize("covariates", [[], ["motion", "age"]])
def test_scores_and_null_are_those_of_a_plain_refit_averaged_over_repeats(cohort, covariates):
    result = hpccpm.cpm(
        cohort, "score", cv=4, repeats=2, threshold=0.05, covariates=covariates, permutations=3, bootstraps=0
    )
    sample = prepare_sample(cohort, "score", covariates=covariates)
    terms, scores, gains = reference.design(sample.covariates, 83), [], []
    for target in [*permuted_targets(sample, 0)(range(3)), sample.target]:
        refits = [
            reference.refit(cohort["fc"].values, target, fold, covariates=sample.covariates, threshold=0.05)
            for fold in result["fold"].values
        ]
        scores.append(
            np.mean(
                [
                    [reference.partial_r(guess, target, terms) for guess in each.predictions[:3]]
                    for each in refits
                ],
                axis=0,
            )
        )
        gains.append(
            np.mean([-np.diff(((each.predictions[-2:] - target) ** 2).mean(axis=1)) for each in refits])
            / target.var()
        )
    np.testing.assert_allclose(result["null"].sel(metric="r"), scores[:3], atol=1e-7)
    np.testing.assert_allclose(result["score"].sel(metric="r"), scores[3], atol=1e-7)
    networks = np.concatenate([each.networks for each in refits])
    np.testing.assert_array_equal(result["selection_frequency"], networks.mean(axis=0))
    np.testing.assert_array_equal(result["common_network"], networks.all(axis=0))
    assert (result["p_value"] == 1 / 4).all()
    if covariates:
        assert result["increment"].sel(metric="q2") == pytest.approx(gains[3])
        assert result["p_increment"].sel(metric="q2") == (np.array(gains) >= gains[3]).mean()


@pytest.mark.parametrize(
    "options", [{"cv": 5, "repeats": 3}, {"cv": "loo", "standardize_edges": True}, {"threshold": [0.01, 0.1]}]
)
def test_workers_block_sizes_and_split_folds_change_nothing(cohort, options, monkeypatch):
    def run(**execution):
        with hpccpm.execution(**execution):
            return hpccpm.cpm(cohort, "score", permutations=12, bootstraps=12, **options)

    expected = run(cores=1)
    xr.testing.assert_allclose(run(cores=3, block_size=5), expected, rtol=0, atol=1e-12)
    monkeypatch.setattr(cpm_study, "TASK_WORK", 1e5)
    monkeypatch.setattr(cpm_study, "TASK_VALUES", 8000)
    divided = run()
    xr.testing.assert_equal(divided["selection_frequency"], expected["selection_frequency"])
    xr.testing.assert_allclose(divided["null"], expected["null"], rtol=0, atol=1e-6)


def test_a_model_with_no_edges_scores_zero_and_says_so(cohort):
    result = hpccpm.cpm(cohort, "age", cv="loo", threshold=1e-12, permutations=9, bootstraps=9)
    age = cohort["age"].values
    np.testing.assert_allclose(result["prediction"][2, 0], (age.sum() - age) / 82)
    assert not result[["score", "null", "interval"]].sel(metric=["r", "spearman"]).to_dataarray().any()
    assert (result["p_value"].sel(metric="r") == 1).all()
    assert result["empty_folds"].values.tolist() == [83, 83]
    assert any("no edges selected" in note for note in result.attrs["notes"])


def test_intervals_agree_with_scipys_bootstrap(cohort):
    result = hpccpm.cpm(cohort, "score", permutations=0, bootstraps=4000)
    pairs = result["prediction"][2, 0].values, result["observed"].values
    expected = stats.bootstrap(
        pairs,
        lambda a, b, axis: stats.pearsonr(a, b, axis=axis)[0],
        paired=True,
        method="percentile",
        random_state=0,
    )
    np.testing.assert_allclose(result["interval"].sel(COMBINED_R), expected.confidence_interval, atol=0.012)


def test_the_whole_sample_model_is_a_refit_on_everyone(cohort):
    result = hpccpm.cpm(cohort, "score", standardize_edges=True, **QUICK)
    expected, networks = reference.fit_fold(
        cohort["fc"].values, cohort["score"].values, np.ones(83, bool), standardize=True
    )
    np.testing.assert_array_equal(result["whole_sample_network"], networks)
    deviations = (cohort["fc"] - result["edge_mean"]).fillna(0)
    np.testing.assert_allclose(
        result["intercept"] + xr.dot(result["edge_weight"], deviations), expected, atol=1e-8
    )


def test_two_groups_are_selected_by_t_and_scored_by_auc(cohort):
    result = hpccpm.cpm(cohort.fillna(0), "diagnosis", selection="t", permutations=19, bootstraps=0)
    fc, diagnosis = cohort["fc"].fillna(0).values.astype(float), cohort["diagnosis"].values
    last = diagnosis == max(diagnosis)
    test = stats.ttest_ind(fc[last], fc[~last])
    np.testing.assert_array_equal(
        result["whole_sample_network"], (test.pvalue < 0.01) & [test.statistic > 0, test.statistic < 0]
    )
    assert result["score"].sel(model="combined", metric="auc") == pytest.approx(
        roc_auc_score(last, result["prediction"][2, 0])
    )
    with pytest.raises(hpccpm.InputError, match="two values"):
        hpccpm.cpm(cohort, "score", selection="t")


def test_repeated_stratified_folds_are_redrawn_for_each_permutation():
    cohort, splitter = (
        cohort_with(y=[0, 1] * 12),
        RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
    )
    result = hpccpm.cpm(cohort, "y", cv=splitter, threshold=0.2, permutations=2, bootstraps=0)
    for null, target in zip(
        result["null"], permuted_targets(prepare_sample(cohort, "y"), 0)(range(2)), strict=True
    ):
        alone = hpccpm.cpm(cohort.assign(y=("observation", target)), "y", cv=splitter, threshold=0.2, **QUICK)
        np.testing.assert_allclose(null, alone["score"])


def test_a_learnt_transform_is_fitted_within_each_fold(cohort):
    skewed = cohort.assign(score=np.exp(cohort["score"]))
    result = hpccpm.cpm(skewed, "score", cv=3, transform="box-cox", **QUICK)
    training, values = result["fold"].values[0] != 0, skewed["score"].values
    target = stats.boxcox(values, stats.boxcox(values[training])[1])
    target = stats.zmap(target, target[training])
    np.testing.assert_allclose(result["observed"][~training], target[~training], atol=1e-5)
    expected, _ = reference.fit_fold(cohort["fc"].values, target, training)
    np.testing.assert_allclose(result["prediction"][:, 0, ~training], expected[:, ~training], atol=1e-5)
    plain = hpccpm.cpm(skewed, "score", **QUICK)
    assert plain["normality_p"] == pytest.approx(stats.shapiro(values).pvalue)
    assert any("far from normal" in note for note in plain.attrs["notes"])


def test_each_of_several_targets_keeps_its_own_sample(cohort):
    cohort = cohort.assign(age=cohort["age"].where(np.arange(83) % 9 > 0))
    options = {"covariates": "motion", "threshold": 0.05, "permutations": 30, "bootstraps": 5}
    together = hpccpm.cpm(cohort, ["score", "age"], **options)
    names = ["score", "null", "p_value", "interval", "selection_frequency", "prediction", "edge_weight"]
    for target in "score", "age":
        alone, own = hpccpm.cpm(cohort, target, **options), together.sel(target=target, drop=True)
        xr.testing.assert_allclose(own[names].dropna("observation"), alone[names], atol=1e-7)
    assert (own["p_corrected"] > alone["p_corrected"]).any()
    assert len(ANALYSES["cpm"].tables(together)["predictions"]) == 83 + 73


def test_restriction_to_a_network_equals_cpm_on_its_edges_alone(cohort):
    mask = np.arange(190) % 3 == 0
    options = {"threshold": 0.2, "threshold_type": "fdr", **QUICK}
    restricted = hpccpm.cpm(cohort, "score", edges=mask, **options)
    xr.testing.assert_allclose(
        restricted["prediction"], hpccpm.cpm(cohort.isel(edge=mask), "score", **options)["prediction"]
    )
    assert not restricted["selection_frequency"][:, ~mask].any()
    with pytest.raises(hpccpm.InputError, match="allow_circular"):
        hpccpm.cpm(cohort, "score", edges=restricted)


def test_several_connectomes_act_as_one_predictor():
    person, y = np.repeat(range(40), 2), np.random.default_rng(1).standard_normal(40)
    cohort = cohort_with(
        id=person, task=["rest", "film"] * 40, y=y[person], effect=0.7, declare={"id_column": "id"}
    )
    result = hpccpm.cpm(cohort.isel(observation=slice(79)), "y", connectomes="task", ridge=5, **QUICK)
    wide = np.hstack([cohort["fc"].values[1:78:2], cohort["fc"].values[:78:2]])
    expected = reference.refit(wide, y[:39], result["fold"].values[0], ridge=5)
    np.testing.assert_allclose(result["prediction"][:, 0], expected.predictions, atol=1e-8)
    np.testing.assert_array_equal(
        result["selection_frequency"].sel(connectome="rest"), expected.networks.mean(axis=0)[:, 66:]
    )
    assert result["excluded_reason"].values.tolist() == ["lacks a task"]
    gappy = cohort.copy(deep=True)
    gappy["fc"][2, :20] = np.nan
    fewer = hpccpm.cpm(gappy, "y", connectomes="task", where={"y": {"max": np.sort(y)[-2]}}, **QUICK)
    assert sorted(fewer["excluded_reason"].values) == ["filtered out", "over 20% of edges missing"]
    assert set(ANALYSES["cpm"].tables(result)["edges"]["connectome"]) == {"film", "rest"}


def test_leaving_out_an_undeclared_site_scores_within_it():
    site = np.arange(60) % 4
    result = hpccpm.cpm(cohort_with(SITE_ID=site, effect=0.8), "y", cv="SITE_ID", **QUICK)
    expected = reference.partial_r(
        result["prediction"].values[2, 0], result["observed"].values, np.eye(4)[site]
    )
    assert result["score"].sel(COMBINED_R) == pytest.approx(expected)


def test_tables_name_the_nodes_of_each_selected_edge(cohort):
    result = hpccpm.cpm(cohort.isel(edge=slice(5, None)), "score", **QUICK)
    edges = ANALYSES["cpm"].tables(result)["edges"]
    first, second = np.triu_indices(20, 1)
    np.testing.assert_array_equal(edges["first_node_number"], first[edges["edge"]] + 1)
    np.testing.assert_array_equal(
        edges["second_node_lobe"], cohort["node_lobe"].values[second[edges["edge"]]]
    )
    common = edges[edges["common_network"]]
    assert (
        cohort["planted"].values[common["edge"]] == np.where(common["network"] == "positive", 1, -1)
    ).mean() > 0.6
    assert json.loads(json.dumps(ANALYSES["cpm"].summary(result), allow_nan=False))["subjects"] == 83


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"permutation": 10}, "Did you mean 'permutations'"),
        ({"threshold": 5}, "threshold=5 is not valid"),
        ({"cv": 1}, "2 or more folds"),
        ({"cv": "loo", "repeats": 2}, "repeats=2 needs"),
        ({"permutations": True}, "should be a number"),
        ({"permutations": 10**9}, "less than or equal"),
    ],
)
def test_bad_settings_are_named(cohort, options, message):
    with pytest.raises(hpccpm.InputError, match=message):
        hpccpm.cpm(cohort, "score", **options)


def test_a_variable_taken_from_a_result_is_refused_for_its_own_subjects(cohort):
    result = hpccpm.cpm(cohort, "score", **QUICK)
    for edges in result["common_network"], {"positive": result["selection_frequency"][0] > 0.5}:
        with pytest.raises(hpccpm.InputError, match="allow_circular"):
            hpccpm.cpm(cohort, "score", edges=edges)


def test_text_groups_with_covariates_get_the_same_null_as_their_codes(cohort):
    high = cohort["score"] > 0
    coded, named = (
        hpccpm.cpm(cohort.assign(group=group), "group", covariates="motion", permutations=5, bootstraps=0)[
            "null"
        ]
        for group in (high * 1.0, xr.where(high, "yes", "no"))
    )
    xr.testing.assert_allclose(named.sel(metric=coded["metric"]), coded)


def test_small_sites_keep_their_codes_and_an_interval_around_the_estimate():
    site, other = 1670010.0 + np.arange(121) // 3, np.cos(np.arange(121.0))
    site[-1], other[:3] = np.nan, np.nan
    cohort = cohort_with(at=site, other=other, declare={"site_column": "at"})
    result = hpccpm.cpm(cohort, ["y", "other"], permutations=0, bootstraps=200)
    assert result["site"].values[result["site_number"].values[:, -1].astype(int)].tolist() == ["1670049"] * 2
    low, high = result["interval"].sel(metric="mae").transpose("bound", ...)
    assert ((low < result["score"].sel(metric="mae")) & (result["score"].sel(metric="mae") < high)).all()


def test_exclusions_may_empty_some_of_a_splitters_folds():
    cohort, splitter = cohort_with(part=np.arange(200) % 8), RepeatedKFold(n_splits=10, n_repeats=5)
    result = hpccpm.cpm(cohort, "y", cv=splitter, where={"part": np.array([0])}, permutations=3, bootstraps=0)
    assert set(result["fold"].max("observation").values) > {9}
    assert np.isfinite(result["prediction"]).all()
