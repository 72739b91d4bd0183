import json

import numpy as np
import pytest
from scipy import stats

import hpccpm
from hpccpm.analyses import ANALYSES
from hpccpm.sampling.permutations import permuted_targets
from hpccpm.sampling.sample import prepare_sample
from tests.abide_cohort import load_abide


def cpm(cohort, target="score", **settings):
    return hpccpm.cpm(cohort, target, **{"permutations": 0, "bootstraps": 0, "threshold": 0.05} | settings)


@pytest.fixture(scope="module")
def cohorts():
    common = {"subjects": 400, "nodes": 30, "effect": 0.5, "population": 0, "planted_shared": 0.5}
    return [hpccpm.simulate(seed=seed, sites=2 * (seed == 2), site_effect=0.1, **common) for seed in (1, 2)]


@pytest.fixture(scope="module")
def results(cohorts):
    return [cpm(each) for each in cohorts]


def overlap(results, cohorts, **settings):
    sources = {"second": results[1], "cohort": cohorts[0], "second_cohort": cohorts[1]}
    return hpccpm.overlap(results[0], **sources | {"permutations": 19} | settings)


def permuted_tests(cohort, target, side, count):
    sample = prepare_sample(cohort, target)
    fc = cohort.fc.values[sample.rows].astype(float)
    fc = np.where(np.isnan(fc), np.nanmean(fc, axis=0), fc)
    return [
        stats.pearsonr(fc.T, each, axis=1) for each in permuted_targets(sample, side * 2**32)(range(count))
    ]


def check_null(result, results, cohorts, target):
    masks = [each.common_network.values for each in results]
    np.testing.assert_array_equal(result.common_network, masks[0] & masks[1])
    for side, (own, other) in enumerate([masks, masks[::-1]]):
        tests = permuted_tests(cohorts[side], target, side, result.sizes["permutation"])
        orders = [np.argsort(test.statistic) for test in tests]
        counts = [
            other[0, by[::-1][: own[0].sum()]].sum() + other[1, by[: own[1].sum()]].sum() for by in orders
        ]
        assert result.null[:, side].values.tolist() == counts
    as_many = (result.null >= result.common_network.sum()).sum("permutation").max()
    assert result.p_value == (1 + as_many) / (1 + result.sizes["permutation"])


def test_the_null_keeps_each_sign_s_size_and_the_larger_p_stands(results, cohorts):
    result = overlap(results, cohorts)
    check_null(result, results, cohorts, "score")
    planted = (cohorts[0].planted == cohorts[1].planted) & (cohorts[0].planted != 0)
    assert result.common_network.any("network")[planted].all()
    assert result.p_value == 0.05
    json.dumps(ANALYSES["overlap"].summary(result), allow_nan=False)


def test_age_at_two_abide_sites_matches_the_plain_null(shared_data):
    few = load_abide(shared_data)
    cohorts = [few.isel(observation=np.flatnonzero(few.place == site)) for site in ("NYU", "USM")]
    results = [cpm(each, "AGE_AT_SCAN") for each in cohorts]
    check_null(overlap(results, cohorts, permutations=5), results, cohorts, "AGE_AT_SCAN")


def test_the_published_null_thresholds_both_permuted_cohorts(results, cohorts):
    result = overlap(results, cohorts, procedure="takagi")
    one, other = (
        np.array(
            [
                np.sign(test.statistic) * (test.pvalue < 0.05)
                for test in permuted_tests(each, "score", side, 19)
            ]
        )
        for side, each in enumerate(cohorts)
    )
    assert result.null[:, 0].values.tolist() == (one * other == 1).sum(axis=1).tolist()
    assert "not a valid test" in result.notes[-1]


@pytest.mark.parametrize(
    "settings",
    [
        {"selection": "spearman", "covariates": ["motion", "sex"]},
        {"covariates": "age", "control": "edges", "threshold": [0.01, 0.05]},
        {"covariates": "age", "control": "scoring", "transform": "rank", "where": {"age": {"min": 25}}},
        {"target": "anxiety", "transform": "reciprocal", "outlier_sd": 2, "threshold_type": "top"},
        {"target": "diagnosis", "selection": "t", "cv": "loo"},
    ],
)
def test_every_kind_of_selection_is_repeated_with_the_sign_of_the_raw_target(results, cohorts, settings):
    result = overlap([cpm(cohorts[0], **settings), results[1]], cohorts)
    assert result.p_value == 0.05
    assert result.opposite_edges < result.shared_edges.sum()


def test_a_contrast_and_a_mask_can_overlap(cohorts):
    found = hpccpm.contrast(cohorts[0], first="anxiety", second="age", permutations=0)
    result = hpccpm.overlap(found, second=cohorts[0].planted, cohort=cohorts[0], permutations=19)
    assert result.permuted.values.tolist() == ["first"]
    assert result.p_value == 0.05


def test_the_overlap_knows_both_sets_of_subjects_even_under_other_ids(results, cohorts):
    shared = overlap(results, cohorts, permutations=0)
    for cohort in cohorts:
        renamed = cohort.assign_coords(subject=cohort.subject + "x")
        with pytest.raises(hpccpm.InputError, match="selected on 400"):
            hpccpm.strength(renamed, edges=shared, target="diagnosis")


def test_the_wrong_cohort_or_shared_subjects_are_refused(results, cohorts):
    changed = cohorts[0].assign(score=cohorts[0].motion)
    same_people = [results[0], cpm(cohorts[0], "anxiety")], [cohorts[0], None]
    for arguments, message in [
        ((results, cohorts[::-1]), "`cohort` is not the cohort"),
        ((results, [cohorts[0], None]), "`second_cohort` is not the cohort"),
        ((results, [changed, cohorts[1]]), "selecting again misses"),
        (([cpm(cohorts[0], edges=cohorts[0].planted), results[1]], cohorts), "without `edges`"),
        (same_people, "same subjects"),
    ]:
        with pytest.raises(hpccpm.InputError, match=message):
            overlap(*arguments)
    assert overlap(*same_people, allow_circular=True).notes[0].startswith("Circular")
