import numpy as np
import pytest

from hpccpm.kernels.steiger import steiger_z


def test_matches_the_published_worked_examples():
    z = steiger_z([0.4, 0.3], [0.5, 0.4], [0.1, 0.5], [103, 100])
    assert z[0] == pytest.approx(-0.8887185, abs=1e-7)
    assert z[1] == pytest.approx(-1.0718, abs=1e-4)


def test_identical_or_perfect_predictions_give_finite_values():
    assert steiger_z(0.3, 0.3 + 1e-9, 1.0, 50) == 0
    assert np.isfinite(steiger_z([1, -1, 0], [0.5, 1, 0], [0.5, -1, 0], 50)).all()


def test_is_standard_normal_for_independent_observations_under_the_null():
    values = np.random.default_rng(0).multivariate_normal(
        np.zeros(3), [[1, 0.4, 0.4], [0.4, 1, 0.6], [0.4, 0.6, 1]], (2000, 80)
    )
    r = np.array([np.corrcoef(sample.T)[[0, 0, 1], [1, 2, 2]] for sample in values])
    assert steiger_z(*r.T, 80).std() == pytest.approx(1, abs=0.05)
