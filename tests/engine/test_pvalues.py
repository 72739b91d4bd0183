import numpy as np
import pytest

from hpccpm.engine.pvalues import max_statistic_p_value, p_value


def test_the_observed_value_and_near_ties_count_against_it():
    assert p_value(np.array(0.5), np.array([0.1, 0.5 - 5e-7, 0.5 - 5e-6, 0.9])) == 3 / 5


def test_a_null_with_nan_is_refused():
    with pytest.raises(FloatingPointError):
        p_value(np.array(0.5), np.array([0.1, np.nan]))


def test_a_null_centred_elsewhere_does_not_hide_a_real_effect():
    null = np.random.default_rng(0).normal([0, 5, 0], [0.1, 1, 0], (999, 3))
    corrected = max_statistic_p_value(np.array([0.6, 5, 0]), null, (0,))
    assert corrected[0] == 0.001
    assert corrected[1] == pytest.approx(0.75, abs=0.05)
    assert corrected[2] == 1


def test_corrected_p_values_hold_the_familywise_rate_with_few_resamples():
    draws = np.random.default_rng(0).lognormal(size=(20, 4000, 6))
    rate = (max_statistic_p_value(draws[0], draws[1:], (1,)).min(axis=1) <= 0.05).mean()
    assert rate == pytest.approx(0.05, abs=0.012)
