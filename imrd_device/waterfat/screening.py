"""Settles, on a sample of voxels, what headers leave open: rounded echo times, the phase's sign, readout errors."""

from typing import NamedTuple

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.waterfat.candidates import Candidates, FieldSearch
from imrd_device.waterfat.cells import CellGrid
from imrd_device.waterfat.echo_images import Precession
from imrd_device.waterfat.echo_times import in_ms, is_even, without_rounding
from imrd_device.waterfat.options import Options
from imrd_device.waterfat.preparation import signal_model
from imrd_device.waterfat.readout import ReadoutError, Sample, best_minimum, fit_readout_error, guess_bipolar
from imrd_device.waterfat.spectrum import SignalModel

_N_VOXELS = 400
_DECISIVE_RATIO = 1.4
_WARNED_MISFIT = 0.05
_SIGNS: tuple[Precession, Precession] = ("as-stored", "conjugate")


class Screened(NamedTuple):
    model: SignalModel
    search: FieldSearch
    precession: Precession
    notes: list[str]
    warnings: list[str]


def screen(
    signal: np.ndarray, grid: CellGrid, te_s: np.ndarray, field_t: float, declared: Precession | None, options: Options
) -> Screened:
    """Bring `signal` (echo, 4, cell) to the model's sign and remove readout errors, in place."""
    sample, notes, warnings = _draw_sample(signal, grid), [], []
    line_s = without_rounding(te_s)
    model = signal_model(line_s, field_t, options)
    search = FieldSearch(model, options.max_field_hz)

    starts = [ReadoutError(np.zeros((2, 4)))] if options.readout != "bipolar" else []
    if options.readout == "bipolar" or (options.readout == "auto" and len(te_s) > 3):
        starts.append(guess_bipolar(sample, line_s))
    trials = [_both_signs(search, sample.signal * start.undo(line_s, sample.plane)) for start in starts]
    best = [min(minimum.misfit.mean() for minimum in trial) for trial in trials]
    is_bipolar = options.readout == "bipolar" or best[-1] * _DECISIVE_RATIO < best[0]
    error, minima = (starts[-1], trials[-1]) if is_bipolar else (starts[0], trials[0])

    forced = options.precession or declared
    sign = _SIGNS.index(forced) if forced else int(minima[1].misfit.mean() < minima[0].misfit.mean())
    if sign:
        np.conjugate(signal, out=signal)
        sample, error, minima = Sample(sample.signal.conj(), sample.plane), ReadoutError(-error.planes), minima[::-1]
    if len(starts) == 2 or is_bipolar:
        error = fit_readout_error(sample, search, model, error, minima[0], is_bipolar)
    corrected = sample.signal
    if error.planes.any():
        error.remove(signal, line_s, grid)
        notes += error.describe()
        corrected = sample.signal * error.undo(line_s, sample.plane)
        minima = _both_signs(search, corrected)

    ratio = _sign_ratio(*minima)
    if not forced and ratio < _DECISIVE_RATIO:
        raise InputError(
            f"the file does not give the sign of the phase, and both signs fit about equally well (ratio {ratio:.2f}, "
            f"{_DECISIVE_RATIO} needed), as when there is little fat or much noise: give --precession as-stored or "
            "--precession conjugate, whichever a scan with fat from the same scanner reports"
        )
    if not forced:
        notes.append(f"precession {_SIGNS[sign]} won: the other sign leaves {ratio:.1f} times as much unexplained")
    elif ratio * _DECISIVE_RATIO < 1:
        warnings.append(
            f"precession {forced} was given, but the other sign fits {1 / ratio:.1f} times better, so water and fat "
            f"may be swapped: try --precession {_SIGNS[1 - sign]}"
        )

    if not is_even(te_s) and line_s is not te_s:
        stated = signal_model(te_s, field_t, options)
        stated_search = FieldSearch(stated, options.max_field_hz)
        if _DECISIVE_RATIO * best_minimum(stated_search, corrected).misfit.mean() < minima[0].misfit.mean():
            model, search = stated, stated_search
        else:
            notes.append(f"the echo times look rounded, and were evened to {in_ms(line_s)}")
    if (misfit := float(np.median(minima[0].misfit))) > _WARNED_MISFIT:
        warnings.append(
            f"the model leaves {misfit:.0%} of a bright voxel's energy unexplained, so the maps are unreliable: the "
            "cause may be noise, motion, wrong echo times, or filtered phase (as for SWI) in place of raw phase"
        )
    return Screened(model, search, _SIGNS[sign], notes, warnings)


def _draw_sample(signal: np.ndarray, grid: CellGrid) -> Sample:
    n_cells = signal.shape[-1]
    # Steps of the golden ratio spread evenly without lining up with rows.
    cells = np.unique((np.arange(40 * _N_VOXELS) * 0.6180339887 % 1 * n_cells).astype(int))
    voxels = signal[:, 0, cells]
    size = np.linalg.vector_norm(voxels, axis=0)
    bright = np.flatnonzero(size >= 0.5 * (size**2).sum() / (size.sum() + 1e-20))
    bright = bright[np.linspace(0, len(bright) - 1, min(len(bright), _N_VOXELS)).astype(int)]
    return Sample(voxels[:, bright] / (size[bright] + 1e-20), grid.plane(0, cells[bright]))


def _both_signs(search: FieldSearch, signal: np.ndarray) -> list[Candidates]:
    minima = np.array(best_minimum(search, np.hstack([signal, signal.conj()])))
    return [Candidates(*half) for half in np.split(minima, 2, axis=1)]


def _sign_ratio(chosen: Candidates, other: Candidates) -> float:
    """How much more the other sign leaves unexplained. Water fits both signs alike, so only voxels with fat count."""
    better = chosen if chosen.misfit.sum() <= other.misfit.sum() else other
    fatty = better.fat_share > 0.02
    if fatty.mean() < 0.03:
        return 1.0
    return float((other.misfit[fatty].mean() + 1e-5) / (chosen.misfit[fatty].mean() + 1e-5))
