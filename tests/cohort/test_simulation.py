import numpy as np
import pytest
from scipy import stats

from hpccpm import InputError, simulate
from hpccpm.cohort import schema


def correlations(cohort, name):
    return stats.pearsonr(cohort.fc.values, cohort[name].values[:, None], axis=0).statistic


@pytest.mark.parametrize("target", ["score", "diagnosis"])
def test_planted_edges_follow_the_target_with_their_sign(target):
    cohort = simulate(2000, 30, planted_lobe="motor")
    r, planted = correlations(cohort, target), cohort.planted.values
    assert (r * planted)[planted != 0].min() > 0.07
    assert np.abs(r[planted == 0]).mean() < 0.025
    lobes = schema.node_table(cohort)["lobe"].to_numpy()[np.array(schema.edge_nodes(cohort))]
    assert (lobes[:, planted != 0] == "motor").any(axis=0).all()


def test_a_null_cohort_has_correlated_edges_and_chance_associations():
    cohorts = [simulate(200, 30, seed=seed, effect=0) for seed in range(10)]
    spread = np.std([correlations(cohort, "score") for cohort in cohorts])
    assert spread == pytest.approx(1 / np.sqrt(200), rel=0.06)
    assert np.linalg.eigvalsh(np.corrcoef(cohorts[0].fc.values.T))[-1] > 1.5 * (1 + np.sqrt(435 / 200)) ** 2


def test_identical_twins_are_twice_as_alike_as_fraternal_ones():
    cohort = simulate(4000, 6, families=2000, heritability=0.8)
    for values in cohort.score.values, cohort.fc.values[:, 0]:
        pairs, kinds = values.reshape(-1, 2), cohort.Zygosity.values[::2]
        likeness = [np.corrcoef(pairs[kinds == kind].T)[0, 1] for kind in ("MZ", "DZ")]
        assert likeness == pytest.approx([0.8, 0.4], abs=0.07)


def test_sites_confounds_trials_and_gaps_are_there_when_asked_for():
    cohort = simulate(300, 20, effect=0, sites=3, families=20, confound=1, trials=8, missing=0.1)
    table = schema.phenotype_table(cohort)
    assert (schema.site_column(cohort), schema.family_column(cohort)) == ("site", "family")
    assert table.groupby("family")["site"].nunique().max() == 1
    assert set(table.groupby(["subject", "run", "condition"]).size()) == {2}
    assert table["motion"].corr(table["score"]) > 0.5
    assert np.isnan(cohort.fc.values).mean() == pytest.approx(0.1, abs=0.005)


def test_cohorts_of_one_population_share_their_network_but_not_their_subjects():
    first, again, other = (simulate(10, 20, seed=seed, population=5, families=3) for seed in (1, 1, 2))
    assert first.identical(again)
    assert first.planted.equals(other.planted)
    assert not np.allclose(first.fc, other.fc)
    for name in "subject", "family", "Mother_ID":
        assert not set(first[name].values) & set(other[name].values)


@pytest.mark.parametrize("keywords", [{"subjects": 1}, {"nodes": 1}, {"missing": 2}, {"subjects": 10**9}])
def test_impossible_settings_are_refused(keywords):
    with pytest.raises(InputError):
        simulate(**keywords)


def test_a_cohort_keeps_the_asked_share_of_its_populations_network():
    whole, part = (
        simulate(3, 60, seed=4, population=0, planted_shared=share).planted.values for share in (1, 0.5)
    )
    assert np.abs(part).sum() == np.abs(whole).sum() == 2 * (part * whole).sum()


def test_threat_raises_the_score_and_the_planted_edges():
    cohort = simulate(100, 20, trials=24, trials_per_block=3, blocks_per_run=4, condition_effect=1)
    strength = cohort.fc.values @ cohort.planted.values
    threat = cohort.condition.values == "threat"
    assert cohort.score[threat].mean() - cohort.score[~threat].mean() == pytest.approx(0.7, abs=0.1)
    assert strength[threat].mean() - strength[~threat].mean() == pytest.approx(20 * 0.25 * 0.2, abs=0.15)
    assert 0.3 < threat[::24].mean() < 0.7


def test_anxiety_is_skewed_until_its_reciprocal_is_taken():
    cohort = simulate(2000, 4)
    assert stats.skew(cohort.anxiety) > 0.7 > 0.2 > abs(stats.skew(1 / cohort.anxiety))
    assert stats.pearsonr(cohort.depression, cohort.score).statistic == pytest.approx(0.6, abs=0.05)
