"""Settles, on a sample of voxels, what headers leave open: rounded echo times, the phase's sign, readout errors."""

from functools import partial
from typing import NamedTuple

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.waterfat.candidates import Candidates, FieldSearch
from imrd_device.waterfat.cells import CellGrid
from imrd_device.waterfat.echo_images import Precession
from imrd_device.waterfat.echo_times import in_ms, without_rounding
from imrd_device.waterfat.options import Options
from imrd_device.waterfat.preparation import signal_model
from imrd_device.waterfat.readout import NO_ERROR, ReadoutError, Sample, best_minimum, fit_readout_error
from imrd_device.waterfat.spectrum import SignalModel

_SMALL_SAMPLE, _LARGE_SAMPLE = 260, 2000
_DECISIVE_RATIO = 1.35
_WARNED_MISFIT = 0.05
_OTHER: dict[Precession, Precession] = {"as-stored": "conjugate", "conjugate": "as-stored"}


class Screened(NamedTuple):
    model: SignalModel
    search: FieldSearch
    precession: Precession
    notes: list[str]
    warnings: list[str]


class _Reading(NamedTuple):
    """One way to read the sample, and how it then fits."""

    model: SignalModel
    search: FieldSearch
    sign: Precession
    error: ReadoutError
    minimum: Candidates

    @property
    def cost(self) -> float:
        return float(self.minimum.misfit.mean()) * (1 if self.error is NO_ERROR else _DECISIVE_RATIO)


def screen(
    signal: np.ndarray, grid: CellGrid, te_s: np.ndarray, field_t: float, declared: Precession | None, options: Options
) -> Screened:
    """Bring `signal` (echo, 4, cell) to the model's sign and remove readout errors, in place."""
    forced, line_s = options.precession or declared, without_rounding(te_s)
    model = signal_model(line_s, field_t, options)
    # Three echoes can fit a large error that is not there, so they are corrected only on request.
    only_suspect = options.readout == "auto" and len(te_s) == 3
    readout = "uncorrected" if only_suspect else options.readout
    read = partial(_read, model=model, search=FieldSearch(model, options.max_field_hz), readout=readout)
    sign = forced or "as-stored"
    # A small sample shows that nothing is wrong. Settling anything takes a large one.
    if forced:
        sample = _draw_sample(signal, grid, _SMALL_SAMPLE)
        chosen, rival = read(sample, sign), read(sample, _OTHER[sign], readout="uncorrected")
    if not forced or chosen.error is not NO_ERROR:
        sample = _draw_sample(signal, grid, _LARGE_SAMPLE)
        chosen, rival = read(sample, sign), read(sample, _OTHER[sign])
    ratio = _sign_ratio(chosen.minimum, rival.minimum)
    if not forced and ratio < 1:
        chosen, ratio = rival, 1 / ratio
    notes, warnings = _sign_messages(chosen.sign, ratio, bool(forced))
    if only_suspect and read(sample, chosen.sign, readout="auto").error is not NO_ERROR:
        warnings.append("the phase looks like that of a bipolar readout: if the scan had one, give --readout bipolar")

    if np.abs(line_s - te_s).max() > 2e-6:
        model = signal_model(te_s, field_t, options)
        stated = read(sample, chosen.sign, model=model, search=FieldSearch(model, options.max_field_hz))
        if _DECISIVE_RATIO * stated.cost < chosen.cost:
            chosen = stated
        else:
            notes.append(f"the echo times look rounded, and were evened to {in_ms(line_s[:3])}, ...")
    if chosen.sign == "conjugate":
        np.conjugate(signal, out=signal)
    if chosen.error is not NO_ERROR:
        chosen.error.remove(signal, chosen.model.te_s, grid)
        notes += chosen.error.describe()
        if len(te_s) == 3:
            warnings.append("three bipolar echoes do not settle the readout error, so PDFF may be off: acquire more")
    if (misfit := float(np.median(chosen.minimum.misfit))) > _WARNED_MISFIT:
        warnings.append(
            f"the model leaves {misfit:.0%} of a bright voxel's energy unexplained, so the maps are unreliable: the "
            "cause may be noise, motion, wrong echo times, or filtered phase (as for SWI) in place of raw phase"
        )
    return Screened(chosen.model, chosen.search, chosen.sign, notes, warnings)


def _read(sample: Sample, sign: Precession, model: SignalModel, search: FieldSearch, readout: str) -> _Reading:
    signed = Sample(sample.signal.conj(), sample.plane) if sign == "conjugate" else sample
    error, minimum = NO_ERROR, best_minimum(search, signed.signal)
    if readout != "uncorrected":
        error, minimum = fit_readout_error(signed, search, model, minimum, readout == "bipolar")
    return _Reading(model, search, sign, error, minimum)


def _sign_messages(sign: Precession, ratio: float, is_forced: bool) -> tuple[list[str], list[str]]:
    if is_forced:
        doubt = (
            f"precession {sign} was given, but the other sign fits {1 / ratio:.1f} times better, so water and fat may "
            f"be swapped: try --precession {_OTHER[sign]}"
        )
        return [], [doubt] if ratio * _DECISIVE_RATIO < 1 else []
    if ratio < _DECISIVE_RATIO:
        raise InputError(
            f"the file does not give the sign of the phase, and both signs fit about equally well (ratio {ratio:.2f}, "
            f"{_DECISIVE_RATIO} needed), as when there is little fat or much noise: give --precession as-stored or "
            "--precession conjugate, whichever a scan with fat from the same scanner reports"
        )
    return [f"precession {sign} won: the other sign leaves {ratio:.1f} times as much unexplained"], []


def _draw_sample(signal: np.ndarray, grid: CellGrid, n_voxels: int) -> Sample:
    n_cells = signal.shape[-1]
    # Steps of the golden ratio spread evenly without lining up with rows.
    cells = (np.modf(np.arange(min(20 * n_voxels, n_cells)) * 0.6180339887)[0] * n_cells).astype(int)
    voxels = signal[:, 0, cells]
    size = np.linalg.vector_norm(voxels, axis=0)
    bright = np.flatnonzero(size >= 0.5 * (size**2).sum() / (size.sum() + 1e-20))
    bright = bright[np.linspace(0, len(bright) - 1, min(len(bright), n_voxels)).astype(int)]
    return Sample(voxels[:, bright] / (size[bright] + 1e-20), grid.plane(0, cells[bright]))


def _sign_ratio(chosen: Candidates, other: Candidates) -> float:
    """How much more the other sign typically leaves unexplained, or 1 if the difference could be chance."""
    # Water fits both signs alike, so only voxels with fat count.
    fatty = np.maximum(chosen.fat_share, other.fat_share) > 0.02
    evidence = np.log((other.misfit + 1e-5) / (chosen.misfit + 1e-5))[fatty]
    if fatty.mean() < 0.03 or abs(evidence.sum()) <= 5 * np.sqrt(len(evidence) * evidence.var()):
        return 1.0
    return float(np.exp(evidence.mean()))
