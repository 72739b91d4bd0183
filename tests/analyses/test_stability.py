import numpy as np
import pytest
from scipy import stats

import hpccpm
from hpccpm.analyses.stability import summary, tables
from hpccpm.sampling.permutations import permuted_targets
from hpccpm.sampling.sample import prepare_sample
from tests.components_reference import enhancement, extents

NODES = 20


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(50, NODES, effect=0.3)


def frequencies(fc, target, folds):
    """(sign, edge), refitting every fold."""
    chosen = []
    for training in (fold != number for fold in folds for number in np.unique(fold)):
        r, p = stats.pearsonr(fc[training], target[training, None])
        chosen.append([(p < 0.05) & (r > 0), (p < 0.05) & (r < 0)])
    return np.mean(chosen, axis=0)


def test_every_p_value_matches_a_plain_refit_of_each_permutation(cohort):
    settings = {"target": "score", "cv": 4, "repeats": 2, "threshold": 0.05}
    with hpccpm.execution(block_size=7):
        result = hpccpm.stability(cohort, permutations=24, **settings)
    folds = hpccpm.cpm(cohort, permutations=0, bootstraps=0, **settings)["fold"].values
    targets = [cohort["score"].values, *permuted_targets(prepare_sample(cohort, "score"), 0)(range(24))]
    every = np.array([frequencies(cohort["fc"].values.astype(float), target, folds) for target in targets])
    extent = np.array([[extents(sign >= 0.5, NODES) for sign in each] for each in every])
    tfce = np.array([[enhancement(sign, NODES) for sign in each] for each in every])

    np.testing.assert_allclose(result["selection_frequency"], every[0])
    np.testing.assert_allclose(result["p_value"], (every >= every[0]).mean(axis=0))
    for name, values in ("p_component", extent), ("p_tfce", tfce):
        greatest = values.max(axis=(1, 2), keepdims=True)
        np.testing.assert_allclose(result[name], (greatest >= values[0] - 1e-9).mean(axis=0))
    rate = {cut: (every >= cut).sum() / 25 / (every[0] >= cut).sum() for cut in np.unique(every[0])}
    q = [min(rate[cut] for cut in rate if cut <= value) for value in every[0].ravel()]
    np.testing.assert_allclose(result["q_value"].values.ravel(), q)
    ends = np.array(np.triu_indices(NODES, 1))
    for row in tables(result)["components"].itertuples():
        member = (result["component_number"].sel(network=row.network) == row.component).values
        assert (row.edges, row.nodes) == (member.sum(), len(np.unique(ends[:, member])))


def test_frequencies_are_cpms_whatever_the_options(cohort):
    settings = {"cv": "loo", "covariates": ["age"], "selection": "spearman", "edges": np.arange(190) % 2}
    result = hpccpm.stability(cohort, "score", permutations=5, **settings)
    expected = hpccpm.cpm(cohort, "score", permutations=0, bootstraps=0, **settings)["selection_frequency"]
    assert expected.any()
    np.testing.assert_array_equal(result["selection_frequency"], expected)


def test_a_planted_network_is_a_significant_component():
    cohort = hpccpm.simulate(200, 30, effect=0.5, planted_share=0.2)
    found = hpccpm.stability(cohort, "score", permutations=199)["p_component"].values <= 0.05
    planted = np.array([cohort["planted"] > 0, cohort["planted"] < 0])
    assert found[planted].mean() > 0.8
    assert found[~planted].mean() < 0.1


def test_no_edges_or_no_permutations_give_a_result_without_claims(cohort):
    empty = hpccpm.stability(cohort, "age", threshold=1e-12, permutations=9)
    assert (empty["p_tfce"] == 1).all()
    assert summary(empty)["largest_components"] == []
    assert tables(empty)["edges"].empty
    untested = hpccpm.stability(cohort, "score", permutations=0)
    assert all(untested[name].isnull().all() for name in ("p_value", "q_value", "p_tfce", "p_component"))
