import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import loadmat, savemat
from scipy.spatial.distance import squareform

import hpccpm
from hpccpm.analyses.identity import connectivity_probe, same_connectivity
from hpccpm.analyses.networks import read_network, refuse_circular
from hpccpm.errors import InputError


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(30, 24, seed=0)


@pytest.fixture(scope="module")
def signs(cohort):
    return np.random.default_rng(0).choice([-1, 0, 1], cohort.sizes["edge"], p=[0.1, 0.8, 0.1])


@pytest.fixture(scope="module")
def result(cohort, signs):
    return xr.Dataset(
        {
            "common_network": (("network", "edge"), [signs > 0, signs < 0]),
            "probe": connectivity_probe(cohort),
        },
        {"network": ["positive", "negative"], **cohort.coords},
        {"analysis": "cpm", "target": "score"},
    )


def signs_of(network):
    return network.positive.astype(int) - network.negative


def test_every_form_of_a_network_reads_alike(cohort, signs, result, tmp_path):
    square = squareform(signs)
    positive, negative = (square > 0).astype(int), (square < 0).astype(int)
    np.savetxt(tmp_path / "p.txt", positive, fmt="%d")
    np.savetxt(tmp_path / "n.csv", negative, delimiter=",")
    np.save(tmp_path / "signed.npy", signs)
    np.savez(tmp_path / "pair.npz", negative=negative, positive=positive)
    savemat(tmp_path / "pair.mat", {"NegMask": negative, "PosMask": positive, "fit": [1.0, 2.0]})
    labels = cohort["node_label"].values
    pd.DataFrame(square, labels, labels).to_csv(tmp_path / "labelled.csv")
    result.drop_vars("network").assign_coords(network=result["network"].astype(object)).to_zarr(
        tmp_path / "run" / "result.zarr", consolidated=False
    )
    forms = [
        *(signs, list(signs), square, np.triu(square), np.tril(square), square + np.eye(24)),
        *(result, result["common_network"], {"positive": tmp_path / "p.txt", "negative": tmp_path / "n.csv"}),
        *(tmp_path / name for name in ("signed.npy", "pair.npz", "pair.mat", "labelled.csv", "run")),
        str(tmp_path / "run" / "result.zarr"),
    ]
    for form in forms:
        np.testing.assert_array_equal(signs_of(read_network(form, cohort)), signs)


def test_published_attention_masks_load(shared_data):
    path = shared_data / "formats" / "published_masks" / "saCPM.mat"
    network = read_network(path, hpccpm.simulate(3, 268))
    assert (network.positive.sum(), network.negative.sum()) == (757, 630)
    np.testing.assert_array_equal(squareform(network.positive), loadmat(path)["high_attention_mask"])


def test_a_cohort_of_fewer_edges_takes_its_own_and_counts_the_rest(cohort, signs, result):
    part = cohort.isel(edge=slice(None, None, -2))
    for form in result, squareform(signs), xr.DataArray(signs, {"edge": cohort["edge"].values}):
        network = read_network(form, part)
        np.testing.assert_array_equal(signs_of(network), signs[::-2])
        assert network.absent == np.count_nonzero(signs) - np.count_nonzero(signs[::-2])


def test_another_atlas_or_node_order_is_refused(cohort, signs, result):
    def relabelled(dataset, labels):
        return dataset.assign_coords(node_label=("node", np.array(labels, object)))

    names = [f"area_{chr(97 + node)}" for node in range(24)]
    named = relabelled(result, names)
    cases = [
        (result, hpccpm.simulate(5, 25), "24 nodes, but the cohort has 25"),
        (named, relabelled(cohort, names[::-1]), "another order"),
        (named, relabelled(cohort, [f"other_{name}" for name in names]), "other nodes"),
        (result, cohort.assign_coords(node_x=-cohort["node_x"]), "node 1 has x"),
        (result, cohort.assign_coords(node_lobe=("node", np.roll(cohort["node_lobe"], 1))), "has lobe"),
        (pd.DataFrame(squareform(signs), names, names), relabelled(cohort, names[::-1]), "another order"),
    ]
    for network, other, message in cases:
        with pytest.raises(InputError, match=message):
            read_network(network, other)


def test_what_is_not_a_mask_is_refused_with_its_cause(cohort, signs, tmp_path):
    square = squareform(signs)
    savemat(tmp_path / "two.mat", {"a": square, "b": square})
    savemat(tmp_path / "vector.mat", {"mask": signs})
    (tmp_path / "broken.mat").write_text("not a matrix")
    cases = [
        (square * 0.5, "holds -?0.5"),
        (np.flatnonzero(signs), "only 0, 1"),
        (signs[1:], "276 edges"),
        (np.roll(square, 1, axis=0), "not symmetric"),
        ({"positive": square > 0, "negative": square != 0}, "both the positive and the negative"),
        (tmp_path / "two.mat", "several matrices: a, b"),
        (tmp_path / "vector.mat", "square matrix"),
        (tmp_path / "broken.mat", "broken.mat"),
        (tmp_path / "absent.txt", "absent.txt"),
        (tmp_path, "no result.zarr"),
        (cohort, "not the result"),
    ]
    for source, message in cases:
        with pytest.raises(InputError, match=message):
            read_network(source, cohort)


def test_subjects_that_selected_the_network_are_refused_however_spelled(cohort, result):
    network = read_network(result, cohort)
    own = cohort["subject"].values[6]
    assert refuse_circular(network, ["someone"], False) == []
    with pytest.raises(InputError, match="1 of the 2 subjects"):
        refuse_circular(network, [own.removeprefix("sub-").lstrip("0"), "someone"], False)
    assert "Circular" in refuse_circular(network, [own], True)[0]
    assert refuse_circular(network, [own], False, separate_ids=True) == []


def test_a_scan_is_recognised_under_another_id_after_rounding_and_fisher_transform(cohort, result):
    other = hpccpm.simulate(10, 24, seed=1, population=0).copy(deep=True)
    other["fc"][3] = np.tanh(cohort["fc"].values[8]).round(3)
    ids = [f"new{number}" for number in range(10)]
    with pytest.raises(
        InputError, match=rf"1 of the 10 .*new3 \(the same scan as {result.subject.values[8]}"
    ):
        refuse_circular(read_network(result, other), ids, False, cohort=other, separate_ids=True)


def test_real_scans_match_themselves_and_nobody_else(shared_data):
    fc = np.load(shared_data / "abide" / "cc200_fisher_z.npy")
    cohort = xr.Dataset({"fc": (("observation", "edge"), fc)}, {"edge": np.arange(fc.shape[1])})
    ids = np.array((shared_data / "abide" / "cc200_subjects.txt").read_text().split())
    rounded = cohort.assign(fc=np.tanh(cohort["fc"].astype(np.float32)).round(3))
    probe = connectivity_probe(cohort)
    usable = np.isnan(fc).mean(axis=1) <= 0.2
    found = same_connectivity(probe, rounded)
    # ABIDE holds one scan twice.
    assert list(ids[usable & (found != np.arange(len(fc)))]) == ["UM_1_0050286"]
    assert list(ids[1::2][same_connectivity(probe[::2], cohort)[1::2] >= 0]) in (
        ["UM_1_0050279"],
        ["UM_1_0050286"],
    )
