import numpy as np
import pytest

from imrd_device.virtual.receiver import decimate, filtered_noise, steps_for


@pytest.mark.parametrize("x", [0.02, 0.1, 0.2, 0.25, 0.5, 0.9, 1.4, 3.5])
def test_a_tone_gets_the_cic_response_even_beyond_the_sample_rate(x):
    steps = steps_for(x)
    filtered = decimate(np.exp(2j * np.pi * x * (np.arange(40 * steps) + 0.5) / steps), steps)
    expected = np.sinc(x) ** 6 * np.exp(2j * np.pi * x * (np.arange(40) + 1 - 3))
    assert filtered[6:] == pytest.approx(expected[6:], abs=2e-4)


def test_a_step_settles_in_six_samples():
    assert decimate(np.ones(64, complex), 8)[:6].real == pytest.approx([0.001, 0.08, 0.5, 0.92, 0.999, 1], abs=1e-3)


def test_noise_is_white_noise_through_six_boxcars():
    response = np.ones(1)
    for _ in range(6):
        response = np.convolve(response, np.ones(32) / 32)
    expected = 32 * np.correlate(response, response, "full")[len(response) - 1 :: 32][:4]
    noise = filtered_noise(np.random.default_rng(0), 200_000).real
    assert [np.mean(noise * np.roll(noise, lag)) for lag in range(4)] == pytest.approx(expected, abs=0.005)
