import numpy as np
import pytest

from imrd_device.decide.decider import load_decider
from imrd_device.physics.engine import simulate_each
from imrd_device.physics.spins import Spins
from imrd_device.scanner.profile import load_scanner
from imrd_device.scanner.tissues import load_tissues
from imrd_device.sequence.protocol import load_protocol

PROTOCOL, SCANNER, TABLE = load_protocol("gradientless"), load_scanner("ideal"), load_tissues("paper")
VOLUMES_ML = np.array([15.0, 20.0, 6.0, 2.0])


def curves(grey_t1_sds=0.0):
    t1_s, t2_s, t1_sd_s = TABLE.values("t1_s", "t2_s", "t1_sd_s").T
    return simulate_each(PROTOCOL.timeline(), Spins.of(t1_s + t1_sd_s * [0, grey_t1_sds, 0, 0], t2_s))


def volume_ml(estimator, signal):
    noise = np.random.default_rng(0).normal(0, 0.02, 2 * len(signal)).view(complex)
    return load_decider(PROTOCOL, SCANNER, estimator).decide(signal + noise).volume_ml


def test_art_reaches_the_least_squares_amounts_of_the_tables_tissues():
    for grey_t1_sds in (0, 3):
        signal = VOLUMES_ML @ curves(grey_t1_sds)
        expected_ml = np.linalg.lstsq(curves().T, signal)[0][3].real
        assert volume_ml("art", signal) == pytest.approx(expected_ml, abs=0.03)
    assert abs(expected_ml - 2) > 0.06


def test_de_finds_the_lesion_without_knowing_the_relaxation_times():
    signal = VOLUMES_ML @ curves(grey_t1_sds=2)
    assert volume_ml("de", signal) == volume_ml("de", signal) == pytest.approx(2, rel=0.3)
