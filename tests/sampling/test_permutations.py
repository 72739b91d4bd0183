from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from hpccpm import InputError
from hpccpm.sampling.bootstrap import make_bootstrap
from hpccpm.sampling.permutations import exchangeability, permuted_targets
from hpccpm.sampling.sample import prepare_sample
from tests.cohorts import cohort_with

HCP = {"parents": ["mother", "father"], "zygosity": ["genotyped", "reported"]}


def sources(cohort, count=200, **options):
    return exchangeability(prepare_sample(cohort, "y", **options)).sources(0, range(count))


def test_a_permutation_depends_on_the_seed_and_its_number_alone():
    cohort = cohort_with(home=np.arange(20) // 2, declare={"family_column": "home"})
    scheme = exchangeability(prepare_sample(cohort, "y"))
    np.testing.assert_array_equal(scheme.sources(3, range(7, 12)), scheme.sources(3, range(30))[7:12])
    assert (scheme.sources(3, range(5)) != scheme.sources(4, range(5))).any()


def test_the_worked_family_example_allows_32_equally_likely_permutations():
    cohort = cohort_with(
        mother=[1, 1, 1, 2, 2, 2, 3, 3, 4, 5],
        father=[1, 1, 1, 2, 2, 2, 3, 3, 4, 5],
        genotyped=["MZ", "MZ", None, None, None, None, "DZ", "DZ", None, None],
        # The last is a twin whose co-twin is absent, and so is like any other singleton.
        reported=["NotMZ", "MZ", "NotTwin", "NotTwin", "MZ", "MZ", "MZ", "MZ", "NotTwin", "MZ"],
    )
    _, counts = np.unique(sources(cohort, 3200, **HCP), axis=0, return_counts=True)
    assert len(counts) == 32
    assert stats.chisquare(counts).pvalue > 0.001
    assert exchangeability(prepare_sample(cohort, "y", **HCP)).smallest_p(1000) == pytest.approx(1 / 32)


def test_every_relationship_survives_among_half_siblings():
    mother, father = np.array([[1, 1, 1, 2, 2, 2, 3, 4, 4, 5, 5, 5], [1, 1, 2, 3, 4, 4, 5, 5, 5, 6, 6, 6]])
    permutations = sources(cohort_with(mother=mother, father=father), parents=["mother", "father"])
    assert set(permutations[:, 0]) == {0, 1, 4, 5}
    for first, second in combinations(range(12), 2):
        for parent in mother, father:
            shared = parent[permutations[:, first]] == parent[permutations[:, second]]
            assert (shared == (parent[first] == parent[second])).all()


def test_permutations_stay_within_sites_even_where_a_family_spans_two():
    site, home = np.repeat(["a", "b"], 9), np.arange(18) // 2
    permutations = sources(
        cohort_with(at=site, home=home, declare={"site_column": "at", "family_column": "home"})
    )
    assert (site[permutations] == site).all()
    assert (home[permutations[:, ::2]] == home[permutations[:, 1::2]]).all()
    assert set(permutations[:, 0]) == set(range(8))


def test_a_trait_moves_between_subjects_whatever_their_row_counts():
    person = np.repeat(range(6), [1, 2, 3, 4, 1, 2])
    targets = person[sources(cohort_with(id=person, y=person, declare={"id_column": "id"}))]
    assert all(len(set(zip(person, target, strict=True))) == len(set(target)) == 6 for target in targets)
    assert set(targets[:, 0]) == set(range(6))


def test_a_state_moves_within_subjects_and_by_whole_blocks():
    person, block = np.arange(24) // 8, np.arange(24) // 2 % 4
    cohort = cohort_with(id=person, block=block, declare={"id_column": "id"})
    free, blocked = sources(cohort), sources(cohort, task_block=["block"])
    assert (person[free] == person).all()
    assert set(free[:, 0]) == set(range(8))
    assert (blocked[:, 1::2] == blocked[:, ::2] + 1).all()
    assert set(blocked[:, 0]) == {0, 2, 4, 6}


def test_the_share_that_can_move_is_reported_and_none_is_refused():
    site = {"at": np.repeat(["a", "b"], [12, 4]), "declare": {"site_column": "at"}}
    scheme = exchangeability(prepare_sample(cohort_with(y=[0] * 12 + [0, 0, 1, 1], **site), "y"))
    assert scheme.movable_share == 0.25
    assert scheme.smallest_p(1000) == pytest.approx(1 / 6)
    with pytest.raises(InputError, match="constant within each site"):
        permuted_targets(prepare_sample(cohort_with(y=[0] * 12 + [1] * 4, **site), "y"), 0)


def test_freedman_lane_keeps_the_covariates_fit_and_permutes_the_residuals():
    motion, noise = np.random.default_rng(0).standard_normal((2, 40))
    sample = prepare_sample(cohort_with(y=3 * motion + noise, motion=motion), "y", covariates=["motion"])
    permuted, fit = permuted_targets(sample, 5), sm.OLS(sample.target, sm.add_constant(motion)).fit()
    expected = fit.fittedvalues + fit.resid[permuted.exchangeability.sources(5, range(9))]
    np.testing.assert_allclose(permuted(range(9)), expected)


def test_a_skewed_target_that_keeps_its_values_also_keeps_its_link_to_the_covariates():
    motion, noise = np.random.default_rng(0).standard_normal((2, 200))
    cohort = cohort_with(y=np.exp(2 * motion + noise), motion=motion)
    sample = prepare_sample(cohort, "y", covariates=["motion"])
    kept = permuted_targets(sample, 5, keep_values=True)(range(20))
    assert (np.sort(kept) == np.sort(sample.target)).all()
    real, *permuted = np.corrcoef(motion, np.log([sample.target, *kept]))[0, 1:]
    assert np.mean(permuted) == pytest.approx(real, abs=0.02)


def test_a_few_follow_up_scans_do_not_silently_make_the_test_within_subjects():
    cohort = cohort_with(id=[*(f"s{number}" for number in range(30)), "s7"], declare={"id_column": "id"})
    with pytest.raises(InputError, match="varies within s7"):
        permuted_targets(prepare_sample(cohort, "y"), 0)


def test_the_bootstrap_draws_whole_families_within_sites():
    site, home = np.repeat([0, 1], [12, 8]), np.arange(20) // 2
    cohort = cohort_with(at=site, home=home, declare={"site_column": "at", "family_column": "home"})
    counts = np.array(
        [
            np.bincount(rows, minlength=20)
            for rows in make_bootstrap(prepare_sample(cohort, "y"), 0)(range(500))
        ]
    )
    np.testing.assert_array_equal(counts[:, ::2], counts[:, 1::2])
    assert set(counts[:, :12].sum(axis=1)) == {12}
    np.testing.assert_allclose(counts.mean(axis=0), 1, atol=0.15)
