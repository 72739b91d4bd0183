import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.signal import clean
from scipy.spatial.transform import Rotation

from hpccpm import InputError
from hpccpm.ingestion import motion
from tests.ingestion.samples import LABELS, assert_edges, notes, series, table, write, z

TABLES = [
    "nilearn/test-v21_desc-confounds_timeseries.tsv",
    "nilearn/test_desc-confounds_regressors.tsv",
    "nilearn/no_nonsteady_desc-confounds_regressors.tsv",
    "ciftify/sub-50005_task-rest_bold_confounds.tsv",
]


def test_a_unit_shift_gives_the_textbook_displacements():
    parameters = np.array([[0.0] * 6, [1, 1, 1, 0, 0, 0]])
    assert motion.power_displacement(parameters).tolist() == [0, 3]
    assert motion.jenkinson_displacement(parameters, np.array([5, -20, 9])) == pytest.approx([0, np.sqrt(3)])


@given(st.integers(0, 999))
def test_jenkinsons_displacement_is_the_rms_movement_of_a_ball(seed):
    random = np.random.default_rng(seed)
    parameters, centre = random.normal(size=(2, 6)) * [1, 1, 1, 0.05, 0.05, 0.05], random.normal(size=3) * 20
    # These six points have the second moments of a ball of radius 80.
    points = centre + np.sqrt(3 / 5) * 80 * np.vstack([np.eye(3), -np.eye(3)])
    before, after = (Rotation.from_euler("XYZ", angles * [-1, 1, -1]) for angles in parameters[:, 3:])
    moved = before.apply(after.inv().apply(points - parameters[1, :3])) + parameters[0, :3]
    expected = np.sqrt(((moved - points) ** 2).sum(axis=1).mean())
    assert motion.jenkinson_displacement(parameters, centre)[1] == pytest.approx(expected)


# The second table is the third with a few displacements altered.
@pytest.mark.parametrize("name", [TABLES[0], *TABLES[2:]])
def test_powers_displacement_matches_each_generation_of_fmriprep(shared_data, name):
    found = motion.read_motion(shared_data / "formats/confounds" / name)
    own = found.column("framewise_displacement")
    np.testing.assert_allclose(motion.power_displacement(found.parameters)[1:], own[1:], atol=1e-5)


def test_each_programs_order_and_units_give_the_same_parameters(shared_data, tmp_path):
    folder = shared_data / "formats/confounds"
    spm = np.loadtxt(folder / "nilearn/spm_confounds.txt")
    np.testing.assert_allclose(
        motion.read_motion(folder / "nilearn/spm_confounds.txt", "spm").parameters, spm
    )
    np.savetxt(tmp_path / "run.par", np.roll(spm, 3, axis=1))
    np.testing.assert_allclose(motion.read_motion(tmp_path / "run.par").parameters, spm)
    for path in (folder / "dcan").iterdir():
        expected = np.loadtxt(path)[:, :6] * [1, 1, 1, *[np.pi / 180] * 3]
        np.testing.assert_allclose(motion.read_motion(path).parameters, expected)
    with pytest.raises(InputError, match="--motion-format"):
        motion.read_motion(folder / "nilearn/spm_confounds.txt")


@pytest.mark.parametrize(("name", "unsteady"), list(zip(TABLES[:3], (3, 1, 0), strict=True)))
def test_fmriprep_confounds_are_regressed_out_after_its_unsteady_frames(
    ingest, data, shared_data, name, unsteady
):
    source = shared_data / "formats/confounds" / name
    write(data / f"sub-1_task-rest_{source.name.split('_', name.count('_') - 1)[-1]}", source.read_text())
    write(data / "sub-1_task-rest_signals.tsv", table(signals := series(0, 30), LABELS))
    confounds = pd.read_csv(source, sep="\t")[unsteady:]
    columns = confounds.filter(
        regex=r"^((trans|rot)_.|csf|white_matter|global_signal|a_comp_cor_0[01]|cosine\d+)$"
    )
    cohort = ingest(motion_terms=6, tissue_signals=True, global_signal=True, compcor=2)
    assert_edges(
        cohort, [z(clean(signals[unsteady:], confounds=columns.to_numpy(), detrend=False, filter=False))]
    )
    assert cohort.mean_fd.item() == pytest.approx(confounds["framewise_displacement"].mean())


@pytest.fixture
def jolted(data):
    """Subject 1 is still. Subject 2 moves 2 mm at frames 0-1 and 20, with a spike in the signal."""
    runs = [series(1, 60), series(2, 60)]
    for number, run in enumerate(runs):
        parameters = np.zeros((60, 6))
        parameters[1:, 0], parameters[20:, 1] = 2 * number, 2 * number
        run[20] += 1000 * number
        write(data / f"sub-{number + 1}.tsv", table(run, LABELS))
        np.savetxt(data / f"rp_sub-{number + 1}.txt", parameters)
    return runs


def test_scrubbing_cuts_a_frame_before_and_two_after(ingest, jolted):
    cohort = ingest(scrub=0.5)
    assert_edges(cohort, [z(jolted[0]), z(np.delete(jolted[1], [0, 1, 2, 3, 19, 20, 21, 22], axis=0))])
    assert cohort.frames_kept.values.tolist() == [60, 52]
    assert cohort.mean_fd.values == pytest.approx([0, 4 / 60])


def test_a_scrubbed_spike_does_not_spread_through_the_filter(ingest, jolted):
    band = {"high_pass": 0.01, "low_pass": 0.1}
    cohort = ingest(scrub=0.5, tr=2, **band)
    keep = np.delete(np.arange(56), [15, 16, 17, 18])
    assert_edges(
        cohort.isel(observation=[1]),
        [z(clean(jolted[1][4:], sample_mask=keep, detrend=False, t_r=2, **band))],
    )
    assert np.abs(cohort.fc.values).max() < 1.5


@pytest.mark.parametrize(
    "limit", [{"max_mean_fd": 0.05}, {"max_motion": 1.5}, {"min_frames": 55, "scrub": 0.5}]
)
def test_subjects_who_move_are_left_out_on_request_and_named(ingest, jolted, limit):
    cohort = ingest(**limit)
    assert cohort.subject.values.tolist() == ["sub-1"]
    assert "sub-2" in notes(cohort)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"low_pass": 0.1}, "give --tr"),
        ({"low_pass": 0.3, "tr": 2}, "nothing above 0.25 Hz"),
        ({"scrub": 0.5, "scrub_after": 60}, "only 0 of its 60 frames"),
        ({"tissue_signals": True}, "no confound table"),
        ({"motion": "rp_sub-1.txt"}, "several runs the same file"),
    ],
)
def test_denoising_that_cannot_be_done_is_refused(ingest, jolted, settings, message):
    with pytest.raises(InputError, match=message):
        ingest(**settings)


def test_motion_of_another_length_is_refused(ingest, jolted, data):
    np.savetxt(data / "rp_sub-1.txt", np.zeros((59, 6)))
    with pytest.raises(InputError, match=r"60 frames, but rp_sub-1.txt has 59"):
        ingest()
