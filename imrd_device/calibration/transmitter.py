"""Measures what the transmitter does: its flip angle, and how long the coil rings afterwards."""

import numpy as np
from msgspec.structs import replace

from imrd_device.calibration.echoes import SHORT, CalibrationError, EchoPlayer, Window, shortest_pulse_s
from imrd_device.calibration.estimators import Estimate, fit_nutation, noise_sd, nutation
from imrd_device.calibration.result import Curve, series
from imrd_device.core.units import US_PER_S
from imrd_device.scanner.profile import Scanner

_FLIPS_RAD = np.radians(np.linspace(40, 320, 8))
_CENTRAL_POINTS = 8
_TRUSTED_SCALES = (0.62, 1.6)
_WORST_FLIP_ERROR = 0.01

_RING_DOWN = Window(8e-6, 128)
_SETTLING_DWELLS = 4
# Imperfect pulses leave this share of the spins' own signal in the ring-down.
_SPIN_LEAK = 0.02


def find_flip(player: EchoPlayer, scanner: Scanner) -> tuple[Scanner, Curve]:
    """Step a pulse's amplitude through the 180-degree null, reading the result as an echo."""
    for _ in range(2):
        pulse_s = shortest_pulse_s(scanner, _FLIPS_RAD[-1])
        middle = slice((SHORT.n_points - _CENTRAL_POINTS) // 2, (SHORT.n_points + _CENTRAL_POINTS) // 2)
        echoes = np.array([player.cycled(scanner, SHORT, flip, pulse_s).points[middle].mean() for flip in _FLIPS_RAD])
        signal = (echoes * np.exp(-0.5j * np.angle(echoes @ echoes))).real
        signal *= np.sign(signal[0]) / np.abs(signal).max()
        scale, b1_sd = fit_nutation(_FLIPS_RAD, signal)
        factor = 1 + Estimate(scale.value - 1, scale.error).significant(3)
        scanner = replace(scanner, rf=replace(scanner.rf, full_scale_hz=scanner.rf.full_scale_hz * factor))
        if _TRUSTED_SCALES[0] < scale.value < _TRUSTED_SCALES[1] and scale.error < _WORST_FLIP_ERROR * scale.value:
            flip_rad = np.linspace(0, _FLIPS_RAD[-1], 65)
            fitted = nutation(flip_rad, scale.value, b1_sd)
            return scanner, Curve(
                "Flip angle",
                "Nominal flip (degrees)",
                "Echo (relative)",
                (
                    series("measured", np.degrees(_FLIPS_RAD), signal, markers=True),
                    series("fit", np.degrees(flip_rad), fitted),
                ),
            )
    raise CalibrationError(
        f"the flip angle is uncertain by {scale.error / scale.value:.1%}, and {_WORST_FLIP_ERROR:.0%} is the limit: "
        "use a larger reference sample, and check that the RF amplifier is linear and rf.full_scale_hz is roughly right"
    )


def find_dead_time_s(player: EchoPlayer, scanner: Scanner, signal_ml: float) -> tuple[float, Curve]:
    """Adding opposite excitations cancels the spins and leaves the refocusing pulse's ring-down.

    The receiver never opens sooner than the profile allows, so a coil that is quiet by then reports that time.
    """
    gap_s = scanner.rf.dead_time_s + _SETTLING_DWELLS * _RING_DOWN.dwell_s
    plus, minus = player.shots(scanner, _RING_DOWN, [np.pi / 2, -np.pi / 2], gap_s=gap_s)
    ringing_ml = np.abs(plus.points + minus.points) / 2
    floor_ml = 4 * noise_sd(plus.quiet) + _SPIN_LEAK * signal_ml
    t_s = gap_s + (np.arange(_RING_DOWN.n_points) + 0.5) * _RING_DOWN.dwell_s
    # Ring-down falls steadily, so it ends where it first meets the floor; a later spike is not part of it.
    settled = np.flatnonzero(ringing_ml < floor_ml)
    if not len(settled):
        raise CalibrationError(
            f"the coil still rings {t_s[-1] * US_PER_S:.0f} us after a pulse; damp it, or raise rf.dead_time_s"
        )
    lines = (
        series("ring-down", t_s * US_PER_S, ringing_ml),
        series("floor", t_s[[0, -1]] * US_PER_S, [floor_ml, floor_ml]),
    )
    dead_time_s = float(t_s[settled[0]]) if settled[0] else scanner.rf.dead_time_s
    return dead_time_s, Curve("Dead time", "After the pulse (us)", "Signal (mL)", lines)
