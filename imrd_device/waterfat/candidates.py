"""The best field minima of each cell, from a search over field and R2*.

The energy that a field and R2* explain is linear in the products of pairs of echoes. So the products of a cell's
voxels are added first, which also drops their phases, and one matrix product searches the grid for any echo times.
"""

from typing import NamedTuple

import numpy as np

from imrd_device.core.jit import vector_kernel
from imrd_device.waterfat.echo_times import field_period_hz
from imrd_device.waterfat.spectrum import SignalModel
from imrd_device.waterfat.varpro import Projector

_N_R2STAR = 5
_KNEE = 0.7
_MAX_FIELDS = 1024
_N_MINIMA_UNEVEN = 6
_SHARED_PHASE_WEIGHT = 0.5  # below 1, since real scans hold small phase errors


class Candidates(NamedTuple):
    """Each array is (minimum, cell)."""

    field_hz: np.ndarray
    r2star_per_s: np.ndarray
    residual: np.ndarray
    misfit: np.ndarray
    """The residual, plus a charge for water and fat that differ in phase."""
    fat_share: np.ndarray

    def at(self, choice: np.ndarray) -> "Candidates":
        """One minimum of each cell."""
        flat = choice * len(choice) + np.arange(len(choice))
        return Candidates(*(values.take(flat) for values in self))


def lowest(values: np.ndarray) -> np.ndarray:
    """argmin over a short first axis, which NumPy does slowly."""
    return ((values == values.min(axis=0)) * np.arange(len(values))[:, None]).max(axis=0)


class FieldSearch:
    """A grid over one period of the field or, for uneven echoes, within `max_field_hz` of zero."""

    def __init__(self, model: SignalModel, max_field_hz: float | None = None, oversampling: int = 6) -> None:
        te_s = model.te_s
        span_s = float(te_s[-1] - te_s[0])
        self.projector, period_hz = Projector(model), field_period_hz(te_s)
        self.is_periodic = period_hz is not None
        reach_hz = period_hz / 2 if period_hz else max_field_hz or max(3 * model.fat_shift_hz, (len(te_s) - 1) / span_s)
        # Without a period, one so long that no step within the grid wraps.
        self.period_hz = period_hz or 5 * reach_hz
        self.n_minima = 2 if 2 * reach_hz * span_s < len(te_s) - 0.5 else _N_MINIMA_UNEVEN
        n_fields = int(np.clip(round(2 * reach_hz * span_s * oversampling), 3 * oversampling, _MAX_FIELDS))
        # One more sample at each end gives every field two neighbours.
        self.fields_hz = (reach_hz * (2 * np.arange(-1, n_fields + 1) / n_fields - 1)).astype(np.float32)
        # Faster decays are harder to tell apart, so the steps grow.
        knee, fastest = _KNEE / span_s, 0.6 * model.max_r2star_per_s
        slowest = min(20, 0.3 / span_s, fastest)
        self.r2stars_per_s = (np.geomspace(slowest + knee, fastest + knee, _N_R2STAR) - knee).astype(np.float32)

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

    def refine(self, signal: np.ndarray, energy: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """One step from each of `starts`, (field or R2*, minimum, cell). Returns the arrays of Candidates, stacked."""
        found = np.empty((len(Candidates._fields), *starts.shape[1:]), np.float32)
        # Water passes for fat by decaying more slowly than any tissue, so R2* has a floor here.
        floor = 0.25 * float(self.r2stars_per_s[0])
        for rank in range(starts.shape[1]):
            fit = self.projector.step(signal, starts[0, rank], starts[1, rank], min_r2star_per_s=floor)
            residual = np.maximum(energy - fit.explained, 1e-6 * energy)
            discord, fat_energy, both_energy = _compare_species(fit.water, fit.fat)
            misfit = residual + _SHARED_PHASE_WEIGHT * len(fit.water) * discord * fit.determinant / (energy + 1e-20)
            found[:, rank] = fit.field_hz, fit.r2star_per_s, residual, misfit, fat_energy / (both_energy + 1e-20)
        return found

    def find_minima(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For contiguous `signal` (echo, member, cell): the arrays of Candidates, stacked, and each cell's energy."""
        grid, energy = self.explained(signal)
        return self.refine(signal, energy, _peaks(grid, self.fields_hz, self.r2stars_per_s, self.n_minima)), energy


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
def _peaks(grid: np.ndarray, fields_hz: np.ndarray, r2stars_per_s: np.ndarray, n_peaks: int) -> np.ndarray:
    """(field or R2*, rank, cell) of the highest peaks over field. A cell with too few repeats its last."""
    n_r2stars, n_fields, n_cells = grid.shape
    step_hz = fields_hz[1] - fields_hz[0]
    top = np.zeros((n_fields, n_cells), np.float32)
    for k in range(n_r2stars):
        for i in range(n_fields):
            for cell in range(n_cells):
                top[i, cell] = max(grid[k, i, cell], top[i, cell])
    peaks = np.empty((2, n_peaks, n_cells), np.float32)
    peak_hz, ceiling = np.zeros(n_cells, np.float32), np.full(n_cells, np.inf, np.float32)
    for rank in range(n_peaks):
        height = np.zeros(n_cells, np.float32)
        for i in range(1, n_fields - 1):
            grid_hz = fields_hz[i]
            for cell in range(n_cells):
                before, here, after = top[i - 1, cell], top[i, cell], top[i + 1, cell]
                offset = _vertex(before, here, after)
                value, holder = here + np.float32(0.25) * offset * (after - before), (height[cell], peak_hz[cell])
                wins = (here > before) & (here >= after) & (value > holder[0]) & (value < ceiling[cell])
                height[cell], peak_hz[cell] = (value, grid_hz + offset * step_hz) if wins else holder
        ceiling = height
        for cell in range(n_cells):
            i, best = min(max(round((peak_hz[cell] - fields_hz[0]) / step_hz), 0), n_fields - 1), 1
            for k in range(2, n_r2stars - 1):
                best = k if grid[k, i, cell] > grid[best, i, cell] else best
            offset = _vertex(grid[best - 1, i, cell], grid[best, i, cell], grid[best + 1, i, cell])
            below, middle, above = r2stars_per_s[best - 1], r2stars_per_s[best], r2stars_per_s[best + 1]
            peaks[0, rank, cell] = peak_hz[cell]
            peaks[1, rank, cell] = middle + offset * (above - below + offset * (above + below - 2 * middle)) / 2
    return peaks


@vector_kernel
def _vertex(before: np.float32, here: np.float32, after: np.float32) -> np.float32:
    """Where, from -1 to 1, the parabola through three samples is highest."""
    bend, one = np.maximum(here + here - before - after, np.float32(1e-20)), np.float32(1)
    return min(max(np.float32(0.5) * (after - before) / bend, -one), one)
