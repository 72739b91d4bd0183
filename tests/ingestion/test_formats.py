"""Each producer's layout, from real files where there are any."""

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from nilearn.connectome import ConnectivityMeasure, sym_matrix_to_vec
from scipy.io import loadmat, savemat
from sklearn.covariance import EmpiricalCovariance, LedoitWolf

from hpccpm import InputError
from hpccpm.cohort.summary import describe
from hpccpm.ingestion.arrays import open_array
from tests.ingestion.samples import (
    LABELS,
    assert_edges,
    correlation,
    series,
    table,
    upper,
    write,
    z,
    z_matrix,
)

EXPECTED = [z(series(seed)) for seed in range(3)]


@pytest.fixture
def order(tmp_path):
    return write(tmp_path / "ids.txt", "subject\nc\na\nb\n")


def save_v73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if isinstance(value, list):
                cells = [
                    file.create_dataset(f"#refs#/{name}{text}", data=np.array([[ord(c)] for c in text], "u2"))
                    for text in value
                ]
                file.create_dataset(name, data=[[cell.ref] for cell in cells], dtype=h5py.ref_dtype)
            else:
                file[name] = value.T


def save_v5(path, **variables):
    savemat(
        path,
        {
            name: np.array(value, object) if isinstance(value, list) else value
            for name, value in variables.items()
        },
    )


def parcels():
    models = [cifti2.BrainModelAxis.from_surface([vertex], 6, "CortexLeft") for vertex in range(6)]
    return cifti2.ParcelsAxis.from_brain_models(list(zip(LABELS, models, strict=True)))


@pytest.mark.parametrize(
    "suffix",
    [
        "seg-A_stat-pearsoncorrelation_relmat.tsv",
        "atlas-A_stat-pearsoncorrelation_relmat.tsv",
        "atlas-A_measure-pearsoncorrelation_conmat.tsv",
        "seg-A_stat-pearsoncorrelation_boldmap.pconn.nii",
    ],
)
def test_xcpd_matrices_of_each_generation(ingest, data, suffix):
    expected = []
    for seed in range(3):
        matrix = correlation(seed)
        matrix[seed], matrix[:, seed], matrix[seed, seed] = np.nan, np.nan, 1
        expected.append(np.arctanh(upper(matrix)))
        start = data / f"sub-0{seed}/ses-1/func/sub-0{seed}_ses-1_task-rest"
        write(
            start.with_name(f"{start.name}_motion.tsv"),
            f"framewise_displacement\trmsd\nn/a\tn/a\n0.{seed}\t0\n",
        )
        write(start.with_name(f"{start.name}_seg-A_stat-mean_timeseries.tsv"), table(series(9), LABELS))
        for version, values in ("", matrix), ("desc-26volumes_", correlation(9)):
            path = start.with_name(f"{start.name}_space-MNI_{version}{suffix}")
            if suffix.endswith("nii"):
                cifti2.Cifti2Image(values, (parcels(), parcels())).to_filename(path)
            else:
                write(path, table(values, LABELS, LABELS))
    cohort = ingest()
    assert_edges(cohort, expected)
    assert cohort.node_label.values.tolist() == LABELS
    assert cohort.mean_fd.values.tolist() == [0, 0.1, 0.2]
    assert "in 3 observations: LH_Vis (in 1)" in describe(cohort)


def test_xcpd_atlases_are_never_mixed_and_runs_never_counted_twice(ingest, data):
    for atlas, shift in ("A", 0), ("AB", 5):
        for seed, run in enumerate(["", "_run-1", "_run-2"]):
            name = f"sub-1_task-rest{run}_seg-{atlas}_stat-pearsoncorrelation_relmat.tsv"
            write(data / name, table(correlation(seed + shift), LABELS, LABELS))
    with pytest.raises(InputError, match=r"seg-A, seg-AB. Choose one with --include"):
        ingest()
    assert_edges(ingest(include="seg-A"), EXPECTED[:1])
    assert_edges(ingest(include="seg-A", repeats="separate"), EXPECTED[1:])


@pytest.mark.parametrize("form", ["interpolated", "censored", "cifti"])
def test_xcpd_series_lose_their_outliers(ingest, data, form):
    signals, bad = series(0), np.arange(40) % 7 == 0
    write(
        data / "sub-1_task-rest_outliers.tsv",
        "framewise_displacement\n" + "".join(f"{int(b)}\n" for b in bad),
    )
    write(
        data / "sub-1_task-rest_desc-filtered_motion.tsv", table(np.c_[bad * 1.0], ["framewise_displacement"])
    )
    name = data / "sub-1_task-rest_seg-A_stat-mean_timeseries"
    if form == "cifti":
        cifti2.Cifti2Image(signals, (cifti2.SeriesAxis(0, 2, 40), parcels())).to_filename(
            f"{name}.ptseries.nii"
        )
    else:
        write(name.with_suffix(".tsv"), table(signals[~bad] if form == "censored" else signals, LABELS))
    cohort = ingest()
    assert_edges(cohort, [z(signals[~bad])])
    assert (cohort.frames_kept.item(), cohort.mean_fd.item()) == (34, pytest.approx(0.15))


def test_hcp_netmats_stay_as_they_are_and_its_tables_are_joined(ingest, data, tmp_path):
    write(data / "subjectIDs.txt", "100307\n100206\n100408\n")
    for number in 1, 2:
        write(
            data / f"netmats/d6/netmats{number}.txt",
            table([number * z_matrix(s).ravel() for s in range(3)], separator=" "),
        )
    tables = [
        write(tmp_path / "open.csv", "Subject,Age\n100206,26-30\n100307,36+\n100408,31-35\n"),
        write(
            tmp_path / "restricted.csv",
            "Subject,Mother_ID,ZygosityGT\n100408,51,MZ\n100307,52, \n100206,51,MZ\n",
        ),
    ]
    with pytest.raises(InputError, match="several kinds of netmats"):
        ingest()
    cohort = ingest(include="netmats2", phenotypes=tables, id_column="Subject", family_column="Mother_ID")
    assert_edges(cohort, 2 * np.array(EXPECTED))
    assert cohort.Age.values.tolist() == ["36+", "26-30", "31-35"]
    assert pd.isna(cohort.ZygosityGT.values).tolist() == [True, False, False]
    assert "z statistics" in describe(cohort)


def test_hcp_series_are_centred_run_by_run(ingest, data):
    runs = [series(seed) + 50 * seed for seed in range(4)]
    write(data / "node_timeseries/d6/100307.txt", table(np.vstack(runs), separator=" "))
    cohort = ingest()
    assert_edges(cohort, [z(np.vstack([run - run.mean(axis=0) for run in runs]))])
    assert cohort.subject.item() == "100307"


@pytest.mark.parametrize("with_atlas", [True, False])
def test_abide_columns_are_matched_by_label(ingest, data, tmp_path, with_atlas):
    values = np.arange(10, 130, 10)
    kept = [np.arange(12), np.delete(np.arange(12), 3), np.arange(11)]
    expected = []
    for seed, columns in enumerate(kept):
        signals = series(seed, 30 + seed, 12)
        write(
            data / f"NYU_00{seed}_rois_ho.1D", table(signals[:, columns], [f"#{v}" for v in values[columns]])
        )
        signals[:, np.setdiff1d(np.arange(12), columns)] = np.nan
        expected.append(z(signals[:, : 12 - with_atlas]))
    atlas = write(tmp_path / "atlas.csv", "index,lobe\n" + "".join(f"{value},a\n" for value in values[:11]))
    assert_edges(ingest(atlas=atlas if with_atlas else None), expected)


@pytest.mark.parametrize("save", [save_v5, save_v73])
def test_matlab_stacks_with_and_without_tasks(ingest, data, order, save):
    stack = np.stack([[correlation(seed + 3 * task) for task in range(2)] for seed in range(3)]).transpose(
        2, 3, 0, 1
    )
    save(data / "all.mat", rest=stack[..., 0], tasks=stack, age=np.ones((3, 1)))
    with pytest.raises(InputError, match="Choose one with --variable"):
        ingest(order=order)
    with pytest.raises(InputError, match="never matched by position"):
        ingest(variable="rest")
    cohort = ingest(order=order, variable="rest")
    assert_edges(cohort, EXPECTED)
    assert cohort.subject.values.tolist() == ["c", "a", "b"]
    cohort = ingest(order=order, variable="tasks", repeats="separate")
    assert_edges(cohort, [z(series(seed)) for seed in (0, 3, 1, 4, 2, 5)])
    assert list(zip(cohort.subject.values, cohort.task.values, strict=True))[:3] == [
        ("c", "1"),
        ("c", "2"),
        ("a", "1"),
    ]


@pytest.mark.parametrize("save", [save_v5, save_v73])
def test_conn_targets_are_matched_to_sources_by_name(ingest, data, order, save):
    stack = np.stack([z_matrix(0, np.nan) / 2, np.full((6, 6), np.nan), z_matrix(2, np.nan) / 2], axis=-1)
    shuffled = [5, 0, 3, 1, 4, 2]
    wider = np.concatenate([np.ones((6, 1, 3)), stack[:, shuffled]], axis=1)
    save(
        data / "resultsROI_Condition001.mat",
        Z=wider,
        names=LABELS,
        names2=["grey", *np.array(LABELS)[shuffled].tolist()],
        SE=wider,
    )
    cohort = ingest(order=order)
    assert_edges(cohort, [EXPECTED[0] / 2, EXPECTED[1] * np.nan, EXPECTED[2] / 2])
    assert cohort.node_label.values.tolist() == LABELS
    assert "analyses leave out: a" in describe(cohort)


@pytest.mark.parametrize("form", ["upper", "lower", "edges by subjects", "matrices", "text"])
def test_stacks_of_edges_and_matrices(ingest, data, order, form):
    matrices = np.array([correlation(seed) for seed in range(3)])
    edges = np.array([upper(matrix) for matrix in matrices])
    settings = {"order": order, "values": "r", "edge_order": "lower" if form == "lower" else "upper"}
    if form == "text":
        write(data / "edges.csv", table(edges, [f"e{n}" for n in range(15)], ["c", "a", "b"], ","))
        del settings["order"]
    else:
        arrays = {
            "lower": sym_matrix_to_vec(matrices, True),
            "edges by subjects": edges.T,
            "matrices": matrices,
        }
        np.save(data / "stack.npy", arrays.get(form, edges))
    cohort = ingest(**settings)
    assert_edges(cohort, EXPECTED)
    assert cohort.subject.values.tolist() == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("ids", "settings", "message"),
    [
        ("a\nb\nc\n", {}, "--edge-order"),
        ("a\nb\n", {"edge_order": "upper"}, "names 2 subjects"),
        ("a\nb\na\n", {"edge_order": "upper"}, "a appears 2 times"),
    ],
)
def test_a_stack_needs_its_edge_order_and_each_id_once(ingest, data, order, ids, settings, message):
    np.save(data / "stack.npy", EXPECTED)
    with pytest.raises(InputError, match=message):
        ingest(order=write(order, ids), **settings)


@pytest.mark.parametrize(
    "save",
    [
        lambda p, a: np.save(p, a),
        lambda p, a: np.savez(p, a),
        lambda p, a: save_v5(f"{p}.mat", ts=a),
        lambda p, a: save_v73(f"{p}.mat", ts=a),
    ],
)
def test_a_folder_per_subject_in_binary_formats(ingest, data, save):
    for seed in range(3):
        (data / f"p{seed}").mkdir()
        save(data / f"p{seed}/series", series(seed))
    cohort = ingest(orientation="time-by-node")
    assert_edges(cohort, EXPECTED)
    assert cohort.subject.values.tolist() == ["p0", "p1", "p2"]


@pytest.mark.parametrize(
    ("kind", "estimator", "measure"),
    [
        ("pearson", EmpiricalCovariance(), "correlation"),
        ("shrunk", LedoitWolf(), "correlation"),
        ("partial", EmpiricalCovariance(), "partial correlation"),
        ("shrunk-partial", LedoitWolf(), "partial correlation"),
    ],
)
def test_each_kind_of_correlation_matches_nilearn(ingest, shared_data, tmp_path, kind, estimator, measure):
    path = shared_data / "mns/r_package_fit.npz"
    order = write(tmp_path / "ids.txt", "".join(f"s{n}\n" for n in range(10)))
    cohort = ingest(path, order=order, variable="series", orientation="time-by-node", connectivity=kind)
    scaled = [(each - each.mean(axis=0)) / each.std(axis=0) for each in np.load(path)["series"]]
    assert_edges(
        cohort,
        [
            np.arctanh(upper(each))
            for each in ConnectivityMeasure(estimator, kind=measure).fit_transform(scaled)
        ],
    )


def test_partial_correlation_needs_more_frames_than_nodes(ingest, shared_data):
    with pytest.raises(InputError, match="shrunk-partial"):
        ingest(shared_data / "abide/rois_cc200/OHSU_0050142_rois_cc200.1D", connectivity="partial")


def test_a_real_pconn(ingest, shared_data):
    path = shared_data / "formats/pconn/cortex_fc_avg.pconn.nii"
    assert_edges(ingest(path), [np.arctanh(upper(nibabel.load(path).get_fdata()))])


def test_real_matlab_series(ingest, shared_data):
    files = sorted((shared_data / "sherlock/regions").iterdir())
    cohort = ingest(files, variable="roitc", orientation="time-by-node", id_pattern="(.*)_sherlock")
    assert_edges(cohort, [z(loadmat(file)["roitc"]) for file in files])


def test_a_real_stack_of_voxel_series(ingest, shared_data, tmp_path):
    path = shared_data / "sherlock/pmc_voxels.npy"
    order = write(tmp_path / "ids.txt", "".join(f"s{n}\n" for n in range(17)))
    with np.errstate(all="ignore"):
        expected = [z(each.astype(float)) for each in np.load(path)]
    assert_edges(ingest(path, order=order, orientation="time-by-node"), expected)


def test_real_matlab_files_of_both_versions_open(shared_data):
    with open_array(shared_data / "formats/matlab73/testhdf5_7.4_GLNX86.mat") as stored:
        np.testing.assert_allclose(stored.take(), [np.arange(9) * np.pi / 4])
    with open_array(shared_data / "formats/published_masks/saCPM.mat", "high_attention_mask") as stored:
        assert upper(stored.take()).sum() == 757
