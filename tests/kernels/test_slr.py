import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from hpccpm.kernels import slr, slr_large
from tests import slr_reference

METHODS = pytest.mark.parametrize("method", ["variational", "laplace"])


def probabilities(x, labels, count, method="variational", **options):
    """Of every row, from a fit to the first `count`."""
    rows, features, confounds = np.arange(len(x)), np.arange(x.shape[1]), np.empty((0, len(x)))
    model, logits = slr.fit(x.T.copy(), features, labels, rows[:count], rows, confounds, method, **options)
    return model, expit(logits)


def simulated(count, width, effect=1.0, seed=0, tails=30):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(tails, size=(count + 20, width))
    return x, (effect * x[:, :2].sum(axis=1) + rng.logistic(size=len(x)) > 0).astype(float)


@pytest.fixture(scope="module")
def abide(shared_data):
    folder = shared_data / "abide"
    table = pd.read_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv", index_col="FILE_ID")
    autism = table.DX_GROUP[(folder / "cc200_subjects.txt").read_text().split()].to_numpy() == 1
    rows = np.random.default_rng(0).permutation(len(autism))[:194]
    fc = np.load(folder / "cc200_fisher_z.npy", mmap_mode="r")[rows].astype(float)
    return fc[:, np.isfinite(fc).all(axis=0)], autism[rows].astype(float)


@METHODS
@pytest.mark.parametrize(
    ("count", "width", "form"),
    [(100, 16, "primal"), (60, 16, "dual"), (30, 60, "dual"), (200, 150, "primal"), (50, 1000, "dual")],
)
def test_probabilities_match_the_transcription_on_simulated_data(method, count, width, form):
    x, labels = simulated(count, width)
    expected = slr_reference.probabilities(x[:count], labels[:count], x, method=method, form=form)
    np.testing.assert_allclose(probabilities(x, labels, count, method)[1], expected, atol=1e-3)


@METHODS
@pytest.mark.parametrize("width", [16, 160, None])
def test_probabilities_match_the_transcription_on_abide(abide, method, width):
    fc, autism = abide
    x = fc[:, np.random.default_rng(1).permutation(fc.shape[1])[:width]]
    count = 174 if width or method == "variational" else 60
    expected = slr_reference.probabilities(x[:count], autism[:count], x, method=method)
    np.testing.assert_allclose(probabilities(x, autism, count, method)[1], expected, atol=1e-3)


@settings(max_examples=60)
@given(
    count=st.integers(6, 180),
    width=st.integers(1, 24),
    effect=st.sampled_from([0, 0, 1, 30]),
    tails=st.sampled_from([2, 30]),
    seed=st.integers(0, 10_000),
)
def test_ending_early_gives_what_a_thousand_iterations_give(count, width, effect, tails, seed):
    x, labels = simulated(count, width, effect, seed, tails)
    train, test = slr_reference.prepare(x[:count], x)
    weights = slr_reference.fit(train, labels[:count])
    model, found = probabilities(x, labels, count)
    np.testing.assert_allclose(found, expit(test @ weights), atol=1e-3)
    assert set(np.flatnonzero(abs(weights[:-1]) > 1e-3)) <= set(model.features)
    assert set(model.features) <= set(np.flatnonzero(weights))


@METHODS
@pytest.mark.parametrize(("count", "width"), [(50, 9), (200, 140), (40, 300)])
def test_the_first_iterations_are_those_of_the_equations(method, count, width):
    x, labels = simulated(count, width)
    expected = slr_reference.probabilities(x[:count], labels[:count], x, method=method, iterations=3)
    np.testing.assert_allclose(probabilities(x, labels, count, method, iterations=3)[1], expected, atol=1e-5)


def test_a_dual_that_float32_cannot_solve_is_solved_in_float64():
    rng = np.random.default_rng(0)
    x, curvature, response = rng.normal(size=(90, 30)), np.full(30, 0.2), rng.choice([-0.5, 0.5], 30)
    for least in (1e-5, 1e-9):
        precision = np.append(least, np.full(89, 100.0))
        form = slr_large._Dual(x, precision, np.empty(x.shape, np.float32))
        weights, gamma, _ = slr_reference.primal(x.T, precision, curvature, response / curvature)
        np.testing.assert_allclose(form.weights(curvature, response), weights, atol=1e-5)
        np.testing.assert_allclose(form.gamma(), gamma, atol=1e-5)


@METHODS
def test_a_batch_of_fits_equals_the_fits_one_by_one(method):
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(50, 40)), rng.integers(2, size=(6, 40)).astype(float)
    sets, common = (
        rng.integers(50, size=(6, 7)),
        (np.arange(33), np.arange(33, 40), np.empty((0, 40)), method),
    )
    logits, kept = slr.predict_each(values, sets, labels, *common)
    for i in range(6):
        model, expected = slr.fit(values, sets[i], labels[i], *common)
        np.testing.assert_allclose(logits[i], expected, atol=1e-9)
        assert kept[i] == len(model.features)
