import gzip
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from nilearn.image import resample_img
from nilearn.maskers import NiftiLabelsMasker
from nilearn.signal import clean
from scipy import ndimage, signal, stats

from hpccpm import InputError
from hpccpm.cohort.atlases import load_atlas
from hpccpm.ingestion.arrays import open_array
from hpccpm.ingestion.images import read_image
from hpccpm.ingestion.options import Options
from tests.ingestion.samples import LABELS, assert_edges, notes, series, table, write, z

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
AFFINE = np.diag([3.0, 3, 4, 1])


def parcel_means(run, atlas, smoothing=None):
    image = nibabel.load(run)
    exact = nibabel.Nifti1Image(np.nan_to_num(image.get_fdata()), image.affine)
    return NiftiLabelsMasker(
        str(atlas), smoothing_fwhm=smoothing, standardize=None, reports=False
    ).fit_transform(exact)


def save(path, values, affine=AFFINE, dtype=None):
    image = nibabel.Nifti1Image(values, affine, dtype=dtype)
    if values.ndim == 4:
        image.header.set_zooms((*image.header.get_zooms()[:3], 2000))
        image.header.set_xyzt_units("mm", "msec")
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def bold(seed=0, frames=60):
    return (500 + 10 * series(seed, frames, 12 * 10 * 8).T.reshape(12, 10, 8, frames)).astype(np.float32)


@pytest.fixture
def atlas(tmp_path):
    """Finer than the runs, flipped, and with gaps among its values."""
    values = np.random.default_rng(0).choice([0, 2, 5, 6, 9, 40], (6, 5, 4)).astype(np.int16)
    flipped = nibabel.affines.from_matvec(np.diag([-1.5, 1.5, 2]), [33.2, 0.2, 0.2])
    return save(tmp_path / "atlas.nii.gz", np.kron(values, np.ones((4, 4, 4), np.int16)), flipped)


@pytest.fixture
def haxby(shared_data):
    folder = shared_data / "haxby"
    masks = {
        f"{role}_mask": str(folder / f"masks/25mm/{name}.nii.gz")
        for role, name in [("white", "white"), ("csf", "vt"), ("brain", "brain")]
    }
    settings = {
        "atlas": folder / "masks/25mm/hoc.nii.gz",
        "id_pattern": "(haxby)",
        "motion": "bold_moest.txt",
        "motion_format": "fsl",
    }
    return sorted(folder.glob("BOLD/*/bold_25mm.nii.gz")), settings | masks


def voxels(run, mask):
    return nibabel.load(run).get_fdata()[nibabel.load(mask).get_fdata() > 0].T


def test_all_haxby_runs_match_nilearns_masker(ingest, haxby):
    runs, settings = haxby
    cohort = ingest(runs, repeats="separate", **settings)
    assert_edges(cohort, [z(parcel_means(run, settings["atlas"])) for run in runs])
    assert cohort.subject.values.tolist() == ["haxby"] * 12
    assert "not denoised" in notes(cohort)


def test_wangs_preset_matches_nilearn(ingest, haxby):
    (run, *_), settings = haxby
    moves = np.loadtxt(run.with_name("bold_moest.txt"))[10:]
    lagged = np.vstack([np.zeros(6), moves[:-1]])
    inside = sum(nibabel.load(settings[name]).get_fdata() for name in ("white_mask", "csf_mask")) > 0
    noise = stats.zscore(signal.detrend(nibabel.load(run).get_fdata()[inside].T[10:], axis=0))
    whole = voxels(run, settings["brain_mask"])[10:].mean(axis=1)
    confounds = np.column_stack([moves, lagged, moves**2, lagged**2, np.linalg.svd(noise)[0][:, :5], whole])
    signals = parcel_means(run, settings["atlas"], 4)[10:]
    expected = clean(signals, confounds=confounds, detrend=True, high_pass=0.01, low_pass=0.1, t_r=2.5)
    cohort = ingest(run, denoise="wang", **settings)
    assert_edges(cohort, [z(expected)])
    assert cohort.frames_kept.item() == 111


def test_takagis_preset_gives_ten_frames_per_trial_four_seconds_late(ingest, haxby):
    (run, *_), settings = haxby
    tissues = [voxels(run, settings[f"{name}_mask"]).mean(axis=1) for name in ("white", "csf", "brain")]
    confounds = np.column_stack([np.loadtxt(run.with_name("bold_moest.txt")), *tissues])[7:]
    signals = parcel_means(run, settings["atlas"], 6)[7:]
    cleaned = clean(signals, confounds=confounds, detrend=False, high_pass=0.045, low_pass=0.18, t_r=2.5)
    events = pd.read_csv(run.with_name("bold_events.tsv"), sep="\t")
    starts = [np.flatnonzero(np.arange(121) * 2.5 >= onset + 4)[0] - 7 for onset in events["onset"]]
    cohort = ingest(
        run, denoise="takagi", erode_white=False, trials=True, events="bold_events.tsv", **settings
    )
    assert_edges(cohort, [z(cleaned[start : start + 10]) for start in starts])
    assert cohort.trial_type.values.tolist() == events["trial_type"].tolist()


def test_real_bids_events_give_trials_and_one_past_the_end_is_reported(ingest, data, shared_data):
    write(
        data / "sub-01_task-balloonanalogrisktask_run-1_signals.tsv", table(signals := series(0, 290), LABELS)
    )
    bids = shared_data / "formats/bids"
    events = pd.read_csv(next(bids.rglob("*run-01_events.tsv")), sep="\t").query(
        "trial_type == 'pumps_demean'"
    )
    starts = np.ceil((events["onset"] + 4) / 2 - 1e-3).astype(int)
    cohort = ingest(trials=True, events=str(bids), trial_types="pumps_demean", trial_frames=10, tr=2)
    assert_edges(cohort, [z(signals[start : start + 10]) for start in starts if start <= 280])
    np.testing.assert_allclose(cohort.response_time, events["response_time"][starts <= 280])
    assert f"Left out {(starts > 280).sum()} trials" in notes(cohort)


@pytest.mark.parametrize(
    ("name", "dtype", "smoothing"), [("a.nii.gz", "f4", None), ("a.nii", "i2", 7), ("a.nii", ">f8", 3)]
)
def test_resampling_scaling_and_smoothing_match_nilearn(ingest, data, atlas, name, dtype, smoothing):
    values = bold()
    values[0] = np.nan if dtype == "f4" else 0
    run = save(data / name, values, dtype=dtype)
    assert_edges(ingest(atlas=atlas, smoothing=smoothing), [z(parcel_means(run, atlas, smoothing))])


def test_the_white_matter_mask_is_thresholded_and_eroded(ingest, data, atlas):
    run, probability = save(data / "s1/rest.nii", bold()), np.full((12, 10, 8), 0.9)
    probability[2:8, 2:7, 1:6] = 1
    white, csf = save(data / "s1/c2.nii", probability), save(data / "s1/c3.nii", 1.0 * (probability < 1))
    tissues = [
        bold()[mask].astype(float).mean(axis=0)
        for mask in (ndimage.binary_erosion(probability == 1), probability < 1)
    ]
    cohort = ingest(
        atlas=atlas, tissue_signals=True, erode_white=True, white_mask=white.name, csf_mask=csf.name
    )
    assert_edges(
        cohort, [z(clean(parcel_means(run, atlas), confounds=np.column_stack(tissues), detrend=False))]
    )


def test_an_fmriprep_folder_gives_its_template_space_runs(ingest, data, atlas, shared_data):
    source = shared_data / "formats/confounds/ciftify/sub-50005_task-rest_bold_confounds.tsv"
    confounds, start = pd.read_csv(source, sep="\t"), "sub-01/func/sub-01_task-rest"
    run = save(data / f"{start}_space-MNI152NLin6Asym_res-2_desc-preproc_bold.nii.gz", bold(0, 152))
    for other in "space-T1w_desc-preproc_bold", "space-MNI152NLin6Asym_res-2_desc-brain_mask", "boldref":
        save(data / f"{start}_{other}.nii.gz", bold(1, 5))
    write(run.with_name(run.name.replace("nii.gz", "json")), '{"RepetitionTime": 1.5}')
    shutil.copyfile(source, data / f"{start}_desc-confounds_timeseries.tsv")
    save(data / "sub-02/anat/sub-02_desc-preproc_T1w.nii.gz", bold(1, 1))
    columns = confounds[["X", "Y", "Z", "RotX", "RotY", "RotZ", "GlobalSignal"]].to_numpy()
    expected = clean(parcel_means(run, atlas), confounds=columns, detrend=True, low_pass=0.1, t_r=1.5)
    cohort = ingest(atlas=atlas, motion_terms=6, global_signal=True, detrend=True, low_pass=0.1)
    assert_edges(cohort, [z(expected)])
    assert "none of the fMRIPrep images that were read: sub-02" in notes(cohort)
    assert cohort.mean_fd.item() == pytest.approx(confounds["FramewiseDisplacement"].mean())


def test_hcps_layout_gives_cleaned_runs_with_their_motion(ingest, data, atlas, shared_data):
    expected = []
    for seed, name in enumerate(["rfMRI_REST1_LR", "rfMRI_REST1_RL"]):
        folder = data / "100307/MNINonLinear/Results" / name
        save(folder / f"{name}.nii.gz", bold(9, 5))
        run = save(folder / f"{name}_hp2000_clean.nii.gz", bold(seed))
        moves = np.loadtxt(shared_data / "formats/confounds/dcan/dummy_ix_1_Movement_Regressors.txt")[:60]
        np.savetxt(folder / "Movement_Regressors.txt", moves)
        expected.append(
            z(clean(parcel_means(run, atlas), confounds=moves[:, :6], detrend=False, high_pass=0.01, t_r=2))
        )
    cohort = ingest(atlas=atlas, motion_terms=6, high_pass=0.01, repeats="combine")
    assert_edges(cohort, [np.mean(expected, axis=0)])
    assert (cohort.subject.item(), cohort.task.item()) == ("100307", "REST")


def test_real_dense_cifti_gives_workbenchs_parcel_means(shared_data):
    folder = shared_data / "formats/cifti"
    atlas = load_atlas(next(folder.glob("*.dlabel.nii")))
    found = read_image(next(folder.glob("*.dtseries.nii")), atlas, [], {}, 0, Options(output="unused"))
    with open_array(next(folder.glob("*.ptseries.nii"))) as stored:
        columns = [found.nodes.labels.index(label) for label in stored.columns]
        np.testing.assert_allclose(found.signals[:, columns], stored.take(), atol=1e-5)


def test_dense_cifti_is_matched_by_vertex_and_voxel(ingest, data, tmp_path):
    def models(vertices, mask):
        surface = cifti2.BrainModelAxis.from_surface(vertices, 8, "CortexLeft")
        return surface + cifti2.BrainModelAxis.from_mask(np.array([[mask]]), "ThalamusLeft", np.eye(4))

    names = cifti2.LabelAxis(["atlas"], [{value: (f"area{value}", (0, 0, 0, 1)) for value in range(4)}])
    labels = np.array([[1, 1, 1, 0, 2, 2, 2, 2, 3, 1, 3]], np.float32)
    cifti2.Cifti2Image(labels, (names, models(np.arange(8), [1, 1, 1]))).to_filename(
        tmp_path / "a.dlabel.nii"
    )
    signals = series(0, 40, 7)
    dense = cifti2.Cifti2Image(signals, (cifti2.SeriesAxis(0, 2, 40), models([1, 2, 3, 5, 7], [0, 1, 1])))
    dense.to_filename(data / "sub-1_task-rest_space-fsLR_den-91k_bold.dtseries.nii")
    means = np.column_stack([signals[:, at].mean(axis=1) for at in ([0, 1, 5], [3, 4], [6])])
    expected = clean(means, confounds=signals.mean(axis=1), detrend=False, low_pass=0.1, t_r=2)
    assert_edges(ingest(atlas=tmp_path / "a.dlabel.nii", global_signal=True, low_pass=0.1), [z(expected)])


def test_a_parcel_outside_the_signal_is_missing(ingest, data, atlas):
    values = bold()
    labels = load_atlas(atlas)
    on_grid = resample_img(
        nibabel.Nifti1Image(labels.members + 1, labels.grid), AFFINE, (12, 10, 8), "nearest"
    )
    values[on_grid.get_fdata() == 1] = 0
    save(data / "a.nii", values)
    for smoothing in None, 6:
        assert (
            np.isnan(ingest(atlas=atlas, smoothing=smoothing).fc.values[0]).tolist()
            == [True] * 4 + [False] * 6
        )


def absurd(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000,) * 4)
    path.write_bytes(gzip.compress(header.binaryblock + bytes(4)))


def corrupt(path):
    content = bytearray(save(path, bold()).read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda path: save(path, bold(), nibabel.affines.from_matvec(np.eye(3), [500, 0, 0])),
            "the atlas misses it",
        ),
        (lambda path: save(path, 0 * bold()), "the atlas misses it"),
        (lambda path: save(path, bold()[..., 0]), "4D image"),
        (lambda path: save(path, np.where(np.arange(60) == 9, np.inf, bold())), "infinite"),
        (lambda path: path.write_bytes(save(path, bold()).read_bytes()[:-9000]), "cut short"),
        (corrupt, "damaged"),
        (absurd, "the limit is 134,217,728"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(ingest, data, atlas, spoil, message):
    spoil(data / "sub-1.nii.gz")
    with pytest.raises(InputError, match=f"sub-1.nii.gz: .*{message}"):
        ingest(atlas=atlas)


def test_images_need_a_label_image(ingest, data):
    save(data / "sub-1.nii", bold())
    with pytest.raises(InputError, match="need an --atlas"):
        ingest()
