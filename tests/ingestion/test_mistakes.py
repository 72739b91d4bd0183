"""Input that is wrong or unclear gives the right cohort or a message, never a wrong cohort."""

import zipfile

import h5py
import numpy as np
import pytest

from hpccpm import InputError
from hpccpm.cohort.summary import describe
from tests.ingestion.samples import (
    LABELS,
    assert_edges,
    correlation,
    notes,
    series,
    table,
    upper,
    write,
    z,
    z_matrix,
)

EXPECTED = [z(series(seed)) for seed in range(3)]


def write_all(data, texts):
    for number, text in enumerate(texts):
        write(data / f"sub-{number}.tsv", text)


@pytest.fixture
def atlas(tmp_path):
    return write(
        tmp_path / "nodes.csv", "Name,lobe\n" + "".join(f"{label},{label[3:]}\n" for label in LABELS)
    )


@pytest.mark.parametrize("header", [None, [str(frame) for frame in range(40)]])
def test_unlabelled_series_need_something_to_show_their_orientation(ingest, data, atlas, header):
    write_all(data, [table(series(seed).T, header) for seed in range(3)])
    with pytest.raises(InputError, match="--orientation"):
        ingest()
    assert_edges(ingest(orientation="node-by-time"), EXPECTED)
    assert_edges(ingest(atlas=atlas), EXPECTED)


def test_row_labels_show_that_a_series_is_transposed(ingest, data):
    write_all(data, [table(series(0), LABELS), table(series(1).T, None, LABELS), table(series(2), LABELS)])
    assert_edges(ingest(), EXPECTED)
    with pytest.raises(InputError, match=r"sub-1.tsv: its rows are labelled as nodes"):
        ingest(orientation="time-by-node")


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_lengths_that_vary_show_which_axis_is_time(ingest, data, turn):
    runs = [series(seed, 30 + 5 * seed) for seed in range(3)]
    write_all(data, [table(turn(run)) for run in runs])
    assert_edges(ingest(), [z(run) for run in runs])


@pytest.mark.parametrize("frames", [20, 40])
def test_one_file_short_of_a_node_does_not_make_nodes_look_like_time(ingest, data, frames):
    write_all(data, [table(series(seed, frames, 30 - (seed == 1))) for seed in range(3)])
    with pytest.raises(InputError, match="--orientation"):
        ingest()
    with pytest.raises(InputError, match=r"sub-1.tsv: it has 29 nodes, but most files have 30"):
        ingest(orientation="time-by-node")


def test_numbered_columns_cannot_say_which_node_is_absent(ingest, data):
    write_all(
        data, [table(series(0, 40, nodes), [f"ROI_{n + 1}" for n in range(nodes)]) for nodes in (9, 9, 8)]
    )
    with pytest.raises(InputError, match=r"sub-2.tsv: it has 8 nodes"):
        ingest()


def test_another_atlas_is_refused(ingest, shared_data):
    with pytest.raises(InputError, match="200 nodes, but the atlas has 268"):
        ingest(
            shared_data / "abide/rois_cc200/KKI_0050772_rois_cc200.1D",
            atlas=shared_data / "shen268/shen268_nodes.tsv",
        )


@pytest.mark.parametrize("labels", [LABELS, [f"ROI{n}" for n in range(1, 7)]])
@pytest.mark.parametrize("as_matrix", [True, False])
def test_reordered_labels_are_put_back(ingest, data, labels, as_matrix):
    texts = []
    for seed, order in enumerate([np.arange(6), np.array([2, 0, 1, 5, 4, 3]), np.arange(6)]):
        names, signals = (
            [labels[at].upper() if seed == 1 else labels[at] for at in order],
            series(seed)[:, order],
        )
        texts.append(
            table(np.corrcoef(signals.T)[::-1], names, names[::-1]) if as_matrix else table(signals, names)
        )
    write_all(data, texts)
    assert_edges(ingest(), EXPECTED)


def test_files_follow_the_atlas_by_label(ingest, data, atlas):
    write_all(data, [table(series(seed)[:, ::-1], LABELS[::-1]) for seed in range(3)])
    cohort = ingest(atlas=atlas)
    assert_edges(cohort, EXPECTED)
    assert cohort.node_lobe.values[0] == "Vis"


def test_a_header_that_counts_from_zero_is_not_shifted_onto_an_atlas_that_counts_from_one(
    ingest, data, tmp_path
):
    write_all(data, [table(series(seed), list("012345")) for seed in range(3)])
    assert_edges(ingest(atlas=write(tmp_path / "n.csv", "node\n1\n2\n3\n4\n5\n6\n")), EXPECTED)


def test_correlations_are_transformed_once_and_z_never(ingest, data):
    write_all(data, [table(correlation(seed)) for seed in range(3)])
    assert_edges(cohort := ingest(), EXPECTED)
    assert "Fisher z of the files' correlations" in describe(cohort)
    write_all(data, [table(z_matrix(seed, np.inf) * (4 if seed == 0 else 1)) for seed in range(3)])
    assert_edges(ingest(), [4 * EXPECTED[0], *EXPECTED[1:]])
    with pytest.raises(InputError, match="cannot be correlations"):
        ingest(values="r")


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        ([z_matrix(0), z_matrix(1)], "--values r or --values z"),
        ([correlation(0), 4 * z_matrix(1)], "sub-0.tsv looks like correlations, but .*sub-1.tsv"),
        ([np.cov((series(0) * np.arange(1, 7)).T)], "covariance"),
    ],
)
def test_unclear_values_are_asked_about(ingest, data, matrices, message):
    write_all(data, map(table, matrices))
    with pytest.raises(InputError, match=message):
        ingest()
    assert_edges(ingest(values="z"), [upper(matrix) for matrix in matrices])


def spoiled(value, symmetric=True):
    matrix = correlation(1)
    matrix[1, 3] = value
    matrix[3, 1] = value if symmetric else 0.5
    return table(matrix)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (spoiled(0.1, symmetric=False), "not symmetric: row 2, column 4 is 0.1"),
        (spoiled(np.inf), "nodes 2 and 4 is infinite"),
        (table(correlation(1)[:4]), "4 x 6, but a matrix is square"),
        (table(correlation(1))[:-30], "line 6 has 4 values"),
        (table(correlation(1)[:5, :5]), "5 nodes, but most files have 6"),
        (table(series(1), LABELS), "not square, unlike the other files"),
        (table(correlation(1), ["a", *"abcde"]), "labels repeat 'a'"),
        ("", "empty"),
    ],
)
def test_a_bad_matrix_is_named_and_dropped_only_on_request(ingest, data, text, message):
    write_all(data, [table(correlation(0)), text, table(correlation(2))])
    with pytest.raises(InputError, match=f"sub-1.tsv: .*{message}"):
        ingest()
    cohort = ingest(skip_unreadable=True)
    assert_edges(cohort, EXPECTED[::2])
    assert "sub-1.tsv" in notes(cohort)


def test_a_matrix_under_an_abide_header_is_not_correlated_again(ingest, data):
    write_all(data, [table(correlation(0), [f"#{node}" for node in range(1, 7)])])
    assert_edges(ingest(), EXPECTED[:1])


def test_an_infinite_sample_is_refused(ingest, data):
    signals = series(0)
    signals[4, 2] = -np.inf
    write_all(data, [table(signals, LABELS)])
    with pytest.raises(InputError, match="frame 5 of node 3 is infinite"):
        ingest()


def test_constant_absent_and_copied_nodes_are_missing(ingest, data):
    signals = series(0)
    signals[:, 0], signals[7, 1], signals[:, 3] = 0.1, np.nan, signals[:, 2]
    write_all(data, [table(signals, LABELS)])
    assert np.isnan(ingest().fc.values[0]).tolist() == [True] * 10 + [False] * 5


def test_the_zeros_of_an_empty_parcel_are_missing(ingest, data):
    matrix = correlation(0)
    matrix[0, 1:] = matrix[1:, 0] = 0
    write_all(data, [table(matrix)])
    assert_edges(ingest(), [np.r_[[np.nan] * 5, EXPECTED[0][5:]]])


def test_one_matrix_under_two_ids_is_reported(ingest, data):
    write_all(data, [table(correlation(seed)) for seed in (0, 1, 0)])
    assert (
        "Identical matrices under different IDs, which would leak between folds: sub-0 = sub-2"
        in describe(ingest())
    )


@pytest.mark.parametrize("name", ["sub-1.npy", "sub-1.npz", "sub-1.mat"])
def test_an_absurd_header_is_refused_without_reading_on(ingest, data, name):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    if name.endswith("mat"):
        with h5py.File(data / name, "w") as file:
            file.create_dataset("ts", header["shape"], "f8", chunks=(10, 10))
    elif name.endswith("npz"):
        with zipfile.ZipFile(data / name, "w") as archive, archive.open("a.npy", "w") as file:
            np.lib.format.write_array_header_1_0(file, header)
    else:
        with (data / name).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="header claims"):
        ingest()


def test_a_pickle_is_never_run(ingest, data):
    np.save(data / "sub-1.npy", np.array([{"a": 1}], object))
    with pytest.raises(InputError, match=r"sub-1.npy"):
        ingest()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"high_pass": 0.1, "low_pass": 0.01}, "lower end"),
        ({"tr": -2}, "above zero"),
        ({"detrend": True}, "already a matrix"),
        ({"max_mean_fd": 0.2}, "needs its motion parameters"),
        ({"exclude": ["sub-7"]}, "--exclude names sub-7"),
        ({"include": "task-rest"}, "Found no"),
        ({"phenotype": "x"}, "Did you mean 'phenotypes'"),
    ],
)
def test_settings_that_cannot_apply_are_refused(ingest, data, settings, message):
    write_all(data, [table(correlation(0))])
    with pytest.raises(InputError, match=message):
        ingest(**settings)
