import io

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat
from scipy.spatial.distance import squareform

import hpccpm
from hpccpm.analyses.anatomy import files, tables
from hpccpm.errors import InputError


@pytest.fixture(scope="module")
def fitted():
    return hpccpm.cpm(hpccpm.simulate(60, 30, effect=0.5), target="score", permutations=0, bootstraps=0)


def test_counts_of_the_published_attention_networks_match_sums_over_blocks(shared_data):
    nodes = pd.read_csv(shared_data / "shen268" / "shen268_nodes.tsv", sep="\t")
    cohort = hpccpm.make_cohort(np.zeros((2, 268, 268)), pd.DataFrame({"age": [1, 2]}), atlas=nodes)
    path = shared_data / "formats" / "published_masks" / "saCPM.mat"
    published = loadmat(path)
    masks = {"positive": published["high_attention_mask"], "negative": published["low_attention_mask"]}
    result = hpccpm.anatomy(cohort, edges=path, by=["lobe", "network8"])
    written, every_edge = tables(result), 1 - np.eye(268)

    assert len(written["pairs"]) == 2 * (55 + 36)
    for row in written["pairs"].itertuples():
        block = np.ix_(nodes[row.by] == row.first, nodes[row.by] == row.second)
        edges, possible = (
            each[block].sum() / (1 + (row.first == row.second)) for each in (masks[row.network], every_edge)
        )
        assert (row.edges, row.possible, row.density) == (edges, possible, edges / possible)
        assert row.enrichment == pytest.approx((edges / (masks[row.network].sum() / 2)) / (possible / 35778))
    for row in written["scores"].itertuples():
        inside = (nodes[row.by] == row.name).to_numpy()
        assert row.edges == masks[row.network][inside[:, None] | inside].sum() / 2
    for sign, mask in masks.items():
        np.testing.assert_array_equal(result["degree"].sel(network=sign), mask.sum(axis=0))
        np.testing.assert_array_equal(np.loadtxt(io.StringIO(files(result)[f"{sign}_mask.txt"])), mask)
    assert len(written["edges"]) == 757 + 630


def test_a_result_gives_its_common_edges_or_those_of_a_share_of_folds(fitted):
    np.testing.assert_array_equal(hpccpm.anatomy(fitted)["mask"], fitted["common_network"])
    often = hpccpm.anatomy(fitted, frequency=0.3)["mask"]
    np.testing.assert_array_equal(often, (fitted["selection_frequency"] * 10).round() >= 3)
    assert often.sum() > fitted["common_network"].sum()


def test_only_edges_that_the_cohort_holds_are_possible_and_unlabelled_nodes_are_kept():
    cohort = hpccpm.simulate(5, 24).isel(edge=slice(0, None, 3))
    cohort = cohort.assign_coords(node_part=("node", np.array(["a"] * 20 + [np.nan] * 4, object)))
    result = hpccpm.anatomy(cohort, edges=np.ones(92, bool), by="part")
    assert list(result["group_name"].values) == ["a", "unlabelled"]
    assert result["pair_possible"].sum() == 92
    assert (result["pair_density"].sel(network="positive") == 1).all()
    viewer = np.loadtxt(io.StringIO(files(result)["positive_mask.txt"]))
    np.testing.assert_array_equal(np.flatnonzero(squareform(viewer)), cohort["edge"])


def test_an_unknown_column_is_refused(fitted):
    with pytest.raises(InputError, match="Did you mean 'lobe'"):
        hpccpm.anatomy(fitted, by="lobes")
