"""The default solver: two field minima in each cell, one global choice between them, then a fit of every voxel."""

from typing import NamedTuple

import numpy as np

from imrd_device.waterfat.candidates import Candidates, FieldSearch
from imrd_device.waterfat.cells import CellGrid, blocks
from imrd_device.waterfat.field_map import field_ramp_hz, interpolate, unwrap
from imrd_device.waterfat.labelling import choose_minima
from imrd_device.waterfat.spectrum import SignalModel
from imrd_device.waterfat.varpro import Prior, rotation

_SMOOTHNESS = 0.13  # of a cell's energy, for a field step of one period
_FAT_HANDICAP = 0.5
_PRIOR_PULL = 0.05  # of a cell's energy, for a field one fat shift from the prior
_CONFIDENT_RATIO = 2.0
_CONFIDENCE_REACH = 2  # cells
_N_VOXEL_STEPS = 2


class CellField(NamedTuple):
    """The field and R2* chosen in each (z, y, x) cell."""

    field_hz: np.ndarray
    r2star_per_s: np.ndarray


class Solution(NamedTuple):
    """(x, y, z) maps. Water and fat are at time 0, complex where the method gives their phases."""

    water: np.ndarray
    fat: np.ndarray
    r2star_per_s: np.ndarray
    field_hz: np.ndarray


class Solver:
    """Takes the prior or the field's ramp out of `signal` (echo, 4, cell), in place, and finds each cell's minima."""

    def __init__(
        self, signal: np.ndarray, grid: CellGrid, model: SignalModel, search: FieldSearch, prior_hz: np.ndarray | None
    ) -> None:
        self.signal, self.grid, self.model, self.search = signal, grid, model, search
        self._has_prior = prior_hz is not None
        if prior_hz is None:
            first, second = signal[:2].reshape(2, 4, *grid.shape)
            self._offset_hz = field_ramp_hz(first, second, float(model.te_s[1] - model.te_s[0])).reshape(4, -1)
        else:
            self._offset_hz = grid.split(prior_hz, np.float32)
        n_cells = self.signal.shape[-1]
        minima, energy = np.empty((len(Candidates._fields), 2, n_cells), np.float32), np.empty(n_cells, np.float32)
        for block in blocks(n_cells):
            signal = self.signal[..., block] * rotation(self._offset_hz[:, block], search.projector.turn_s)
            self.signal[..., block] = signal
            minima[..., block], energy[block] = search.candidates(signal)
        self.minima, self.energy = Candidates(*minima), energy.reshape(self.grid.shape)

    def choose(self, slice_weight: float) -> CellField:
        """The minima that best balance misfit against a smooth field."""
        minima, te_s, period_hz = self.minima, self.model.te_s, self.search.period_hz
        # Dephasing and motion spoil the fit mostly in watery tissue beside air, where fat's extra peaks then fit by
        # chance. A handicap in proportion to the misfit settles those cells, and leaves clean fits alone.
        cost = minima.misfit * (1 + _FAT_HANDICAP * minima.fat_share)
        if self._has_prior:
            departure = _wrap(minima.field_hz, period_hz) / self.model.fat_shift_hz
            cost += _PRIOR_PULL * self.energy.ravel() * np.minimum(departure**2, 1)
        # Fast decay marks a steep field, which should bind its neighbours less.
        decay = np.exp(np.float32(-1.3 * np.ptp(te_s)) * minima.r2star_per_s.min(axis=0)).reshape(self.grid.shape)
        stiffness = self.energy * decay * np.float32(10 * _SMOOTHNESS * (np.ptp(te_s) / (len(te_s) - 1)) ** 2)
        second = choose_minima(minima.field_hz, cost, stiffness, period_hz, slice_weight)
        return CellField(*(np.where(second, both[1], both[0]).reshape(self.grid.shape) for both in minima[:2]))

    def confidence(self, field_hz: np.ndarray) -> np.ndarray:
        """(x, y, z), from 0 where the other minimum fits the nearby data as well as this one to 1 where far worse."""
        distance = np.abs(_wrap(self.minima.field_hz - field_hz.ravel(), self.search.period_hz))
        misfit, energy = self.minima.misfit, self.energy.ravel()
        pair = np.where(distance[1] < distance[0], misfit[::-1], misfit)
        # A cell with one minimum cannot swap, unless it is mostly noise.
        pair[1] = np.where(np.abs(distance[1] - distance[0]) < 1e-3, np.maximum(pair[1], 0.1 * energy), pair[1])
        chosen, other = _box_sum((pair / (energy + 1e-20)).reshape(2, *self.grid.shape)) + 1e-9
        return self.grid.join(np.clip((other / chosen - 1) / (_CONFIDENT_RATIO - 1), 0, 1).ravel() * (energy > 0))

    def fit_voxels(self, cells: CellField) -> Solution:
        """Fit each voxel from its cells' values, which hold it only as far as its own signal is lost in noise."""
        projector, period_hz = self.search.projector, self.search.period_hz
        field_hz = unwrap(cells.field_hz, self.energy, period_hz) if self.search.is_periodic else cells.field_hz
        starts = interpolate(field_hz, cells.r2star_per_s, self.energy, np.float32(period_hz)).reshape(2, 4, -1)
        amounts = np.empty(starts.shape, np.complex64)
        noise, field_sd_hz = self._noise_variance() + 1e-12, 0.06 / float(np.diff(self.model.te_s).mean())
        for block in blocks(starts.shape[-1]):
            signal = self.signal[..., block].reshape(len(self.signal), 1, -1)
            field_hz, r2star = starts[..., block].reshape(2, -1)
            priors = Prior(field_hz, noise / field_sd_hz**2), Prior(r2star, noise / (field_sd_hz + 0.1 * r2star) ** 2)
            for _ in range(_N_VOXEL_STEPS):
                field_hz, r2star, water, fat, *_ = projector.step(signal, field_hz, r2star, priors)
            growth = np.exp(r2star * np.float32(np.abs(self.model.te_s).min()))
            starts[0, :, block], starts[1, :, block] = field_hz.reshape(4, -1), r2star.reshape(4, -1)
            amounts[0, :, block], amounts[1, :, block] = (water * growth).reshape(4, -1), (fat * growth).reshape(4, -1)
        return Solution(*map(self.grid.join, (*amounts, starts[1], starts[0] + self._offset_hz)))

    def _noise_variance(self) -> float:
        """From the best-fitted quarter of the cells, since the others also hold what the model lacks."""
        residual = self.minima.residual[:, ::7].min(axis=0)
        residual = residual[residual > 0]
        degrees_of_freedom = 4 * (len(self.signal) - 2) - 1
        return (
            float(np.partition(residual, len(residual) // 4)[len(residual) // 4]) / degrees_of_freedom
            if len(residual)
            else 0.0
        )


def _wrap(field_hz: np.ndarray, period_hz: float) -> np.ndarray:
    return field_hz - period_hz * np.rint(field_hz / period_hz)


def _box_sum(values: np.ndarray) -> np.ndarray:
    """Sums over a square of cells in the last two axes."""
    for _ in range(2):
        source, values = values, values.copy(order="K")
        for shift in range(1, _CONFIDENCE_REACH + 1):
            values[..., shift:] += source[..., :-shift]
            values[..., :-shift] += source[..., shift:]
        values = values.swapaxes(-1, -2)
    return values
