"""The two best field minima of each cell, from a search over field and R2*.

The energy that a field and R2* explain is linear in the products of pairs of echoes. So the products of a cell's
voxels are added first, which also drops their phases, and one matrix product searches the grid for any echo times.
"""

from typing import NamedTuple

import numpy as np

from imrd_device.core.jit import vector_kernel
from imrd_device.waterfat.echo_times import alias_period_hz, is_even
from imrd_device.waterfat.spectrum import SignalModel
from imrd_device.waterfat.varpro import Fit, Projector

_N_R2STAR = 5
_MAX_FIELDS = 1024
_SHARED_PHASE_WEIGHT = 0.5  # below 1, since real scans hold small phase errors


class Candidates(NamedTuple):
    """Each array is (2, cell): the two minima, in no particular order."""

    field_hz: np.ndarray
    r2star_per_s: np.ndarray
    residual: np.ndarray
    misfit: np.ndarray
    """The residual, plus a charge for water and fat that differ in phase."""
    fat_share: np.ndarray


class FieldSearch:
    """A grid over one period of the field or, for uneven echoes, within `max_field_hz` of zero."""

    def __init__(self, model: SignalModel, max_field_hz: float | None = None, oversampling: int = 6) -> None:
        te_s = model.te_s
        span_s, closest_s = te_s[-1] - te_s[0], np.diff(te_s).min()
        self.projector, self.is_periodic = Projector(model), is_even(te_s)
        if self.is_periodic:
            reach_hz = 0.5 / closest_s
        else:
            # Three echoes fit some field in every period exactly, so a wide range would only add false minima.
            reach_hz = max_field_hz or max(1.5 * model.fat_shift_hz, 0.5 * (len(te_s) - 1) / span_s) * min(
                2, len(te_s) - 2
            )
        self.period_hz = alias_period_hz(te_s, 2 * reach_hz)
        n_fields = int(np.clip(round(2 * reach_hz * span_s * oversampling), 3 * oversampling, _MAX_FIELDS))
        # One more sample at each end gives every field two neighbours.
        self.fields_hz = (reach_hz * (2 * np.arange(-1, n_fields + 1) / n_fields - 1)).astype(np.float32)
        self.r2stars_per_s = np.geomspace(min(20, 0.3 / span_s), min(700, 1.2 / closest_s), _N_R2STAR, dtype=np.float32)

        basis = np.linalg.qr(model.basis(0.0, self.r2stars_per_s.astype(float))).Q
        turn = np.exp(2j * np.pi * self.fields_hz[:, None, None] * (te_s - te_s[:, None]))
        weights = (basis.conj() @ basis.mT)[:, None] * turn
        below = np.tri(len(te_s), k=-1, dtype=bool)
        table = np.where(below, weights.imag, weights.real) * (2 - np.eye(len(te_s)))
        self._table = table.reshape(-1, len(te_s) ** 2).astype(np.float32)

    def explained(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `signal` (echo, member, cell): the energy explained, (R2*, field, cell), and the whole energy."""
        products = _echo_products(signal)
        grid = self._table @ products.reshape(len(signal) ** 2, -1)
        return grid.reshape(_N_R2STAR, len(self.fields_hz), -1), np.trace(products)

    def refine(self, signal: np.ndarray, field_hz: np.ndarray, r2star_per_s: np.ndarray) -> Fit:
        # Water passes for fat by decaying more slowly than any tissue, so the grid's lowest R2* stays the floor.
        return self.projector.step(signal, field_hz, r2star_per_s, min_r2star_per_s=0.75 * float(self.r2stars_per_s[0]))

    def candidates(self, signal: np.ndarray) -> tuple[Candidates, np.ndarray]:
        """The minima of contiguous `signal` (echo, member, cell), and each cell's energy."""
        grid, energy = self.explained(signal)
        starts = _two_peaks(grid, self.fields_hz, self.r2stars_per_s, np.float32(self.period_hz))
        found = np.empty((len(Candidates._fields), 2, len(energy)), np.float32)
        for rank, start in enumerate(starts):
            fit = self.refine(signal, *start)
            residual = np.maximum(energy - fit.explained, 1e-6 * energy)
            discord, fat_energy, both_energy = _compare_species(fit.water, fit.fat)
            misfit = residual + _SHARED_PHASE_WEIGHT * discord * fit.determinant / (energy + 1e-20) * len(fit.water)
            found[:, rank] = fit.field_hz, fit.r2star_per_s, residual, misfit, fat_energy / (both_energy + 1e-20)
        return Candidates(*found), energy


@vector_kernel
def _compare_species(water: np.ndarray, fat: np.ndarray) -> np.ndarray:
    """Sums over members: the squared distance of W conj(F) from the positive reals, |F|^2, and |W|^2 + |F|^2."""
    sums = np.zeros((3, water.shape[1]), np.float32)
    for member in range(len(water)):
        for cell in range(water.shape[1]):
            w, f = water[member, cell], fat[member, cell]
            cross = w * f.conjugate()
            opposed = min(cross.real, np.float32(0))
            sums[0, cell] += cross.imag * cross.imag + opposed * opposed
            sums[1, cell] += (f * f.conjugate()).real
            sums[2, cell] += (f * f.conjugate() + w * w.conjugate()).real
    return sums


@vector_kernel
def _echo_products(signal: np.ndarray) -> np.ndarray:
    """Sums of s[m] conj(s[n]) over members: real parts on and above the diagonal, imaginary parts below."""
    n_echoes, n_members, n_cells = signal.shape
    products = np.zeros((n_echoes, n_echoes, n_cells), np.float32)
    for m in range(n_echoes):
        for n in range(m, n_echoes):
            real, imaginary = products[m, n], products[n, m]
            for member in range(n_members):
                a, b = signal[m, member], signal[n, member]
                for cell in range(n_cells):
                    real[cell] += (a[cell] * b[cell].conjugate()).real
                if n > m:
                    for cell in range(n_cells):
                        imaginary[cell] += (a[cell] * b[cell].conjugate()).imag
    return products


@vector_kernel
def _two_peaks(grid: np.ndarray, fields_hz: np.ndarray, r2stars_per_s: np.ndarray, period_hz: float) -> np.ndarray:
    """(rank, field or R2*, cell) of the highest peak over field, and of the highest that is not an alias of it."""
    n_r2stars, n_fields, n_cells = grid.shape
    step_hz, half = fields_hz[1] - fields_hz[0], np.float32(0.5)
    top, top_r2star = np.zeros((n_fields, n_cells), np.float32), np.zeros((n_fields, n_cells), np.float32)
    for i in range(n_fields):
        for k in range(n_r2stars):
            r2star = r2stars_per_s[k]
            for cell in range(n_cells):
                value, best, best_r2star = grid[k, i, cell], top[i, cell], top_r2star[i, cell]
                top_r2star[i, cell] = r2star if value > best else best_r2star
                top[i, cell] = max(value, best)
    peaks = np.zeros((2, 2, n_cells), np.float32)
    for rank in range(2):
        height, first_hz = np.zeros(n_cells, np.float32), peaks[0, 0].copy()
        peak_hz, peak_r2star = peaks[rank, 0], peaks[rank, 1]
        for cell in range(n_cells):
            peak_hz[cell], peak_r2star[cell] = peaks[0, 0, cell], peaks[0, 1, cell]
        apart = np.float32(rank) * step_hz / period_hz
        for i in range(1, n_fields - 1):
            grid_hz = fields_hz[i]
            for cell in range(n_cells):
                before, here, after = top[i - 1, cell], top[i, cell], top[i + 1, cell]
                offset = half * (after - before) / (here + here - before - after)
                value, field_hz = here + half * half * offset * (after - before), grid_hz + offset * step_hz
                cycles = (field_hz - first_hz[cell]) / period_hz
                wins = (
                    (here > before)
                    & (here >= after)
                    & (value > height[cell])
                    & (abs(cycles - np.rint(cycles)) >= apart)
                )
                challenger, holder = (
                    (value, field_hz, top_r2star[i, cell]),
                    (height[cell], peak_hz[cell], peak_r2star[cell]),
                )
                height[cell], peak_hz[cell], peak_r2star[cell] = challenger if wins else holder
    return peaks
