"""What a set of echo times can do: whether it was rounded, how the field repeats, and whether it separates fat."""

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.core.units import GAMMA_HZ_PER_T, MS_PER_S
from imrd_device.waterfat.spectrum import SignalModel

MAX_ECHOES = 64
_REFUSED_NOISE_POINTS, _WARNED_NOISE_POINTS = 12.0, 3.5


def in_ms(te_s: np.ndarray) -> str:
    return ", ".join(f"{te * MS_PER_S:.4g}" for te in te_s) + " ms"


def _straight_line(te_s: np.ndarray) -> np.ndarray:
    index = np.arange(len(te_s)) - (len(te_s) - 1) / 2
    return te_s.mean() + index * (index @ te_s) / (index @ index)


def without_rounding(te_s: np.ndarray) -> np.ndarray:
    """The evenly spaced times of which `te_s` could be a rounding, or else `te_s`."""
    line_s = _straight_line(te_s)
    unit_s = next((unit for unit in (1e-4, 1e-5) if np.abs(te_s / unit - np.rint(te_s / unit)).max() < 0.01), 0.0)
    return line_s if np.abs(te_s - line_s).max() <= max(0.7 * unit_s, 0.003 * (line_s[1] - line_s[0])) else te_s


def field_period_hz(te_s: np.ndarray) -> float | None:
    """The field step that leaves the signal unchanged, if the echoes are evenly spaced, with or without gaps."""
    steps = np.diff(te_s) / np.diff(te_s).min()
    return float(1 / np.diff(te_s).min()) if np.abs(steps - np.rint(steps)).max() < 1e-3 else None


def pdff_noise_points(model: SignalModel, r2star_per_s: float = 0.0) -> float:
    """The Cramer-Rao bound on one voxel's PDFF SD, at 20 % fat and SNR 50, with water and fat sharing a phase."""
    water, fat = model.basis(0.0, r2star_per_s).T
    signal, time = 0.8 * water + 0.2 * fat, model.te_s / np.ptp(model.te_s)
    columns = np.array([fat - water, signal, 1j * signal, 1j * time * signal, np.abs(time) * signal])
    information = (columns.conj() @ columns.T).real
    return float(100 / 50 * np.sqrt(np.linalg.inv(information + 1e-10 * np.eye(5))[0, 0]))


def check_echo_times(te_s: np.ndarray, larmor_hz: float) -> list[str]:
    """Warnings about noisy echo times, given in rising order. Raises InputError if they cannot separate fat."""
    cycle_s = 1 / (3.4e-6 * larmor_hz)
    scan = f"echo times {in_ms(te_s)} at {larmor_hz / GAMMA_HZ_PER_T:.3g} T"
    remedy = (
        f"acquire three or more echoes about a third of a fat cycle ({cycle_s * MS_PER_S:.3g} ms) apart, "
        f"such as {in_ms(np.round(max(1.2e-3, cycle_s / 12) + np.arange(3) * cycle_s / 3, 4))}"
    )
    if len(te_s) < 3:
        raise InputError(f"{scan}: water, fat, R2* and field need at least 3 echoes, not {len(te_s)}; {remedy}")
    if len(te_s) > MAX_ECHOES:
        raise InputError(f"{len(te_s)} echoes is above the limit of {MAX_ECHOES}: choose some with --echoes")
    if np.diff(te_s).min() < 1e-6:
        raise InputError(f"{scan} repeat, as when a header gives the first time for every echo: give them with --te-ms")
    # Only the main peak counts: a separation that rests on the minor ones fails with any error in the spectrum.
    main_peak = np.exp(-2j * np.pi * te_s / cycle_s)
    noise = pdff_noise_points(SignalModel(te_s, main_peak, larmor_hz))
    spread = 1 - abs(main_peak.mean()) ** 2
    if noise > _REFUSED_NOISE_POINTS or spread < 0.1:
        raise InputError(
            f"{scan} cannot separate fat from water, since fat's phase hardly differs between the echoes; {remedy}"
        )
    if noise > _WARNED_NOISE_POINTS:
        return [f"{scan} amplify noise, to at least {noise:.1f} PDFF points a voxel at SNR 50; {remedy}"]
    return []
