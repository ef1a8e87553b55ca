"""Phase errors of the readout: between the two directions of a bipolar train, and of the first echo.

Each is a pattern over the echoes times a plane over the image, fitted to a sample of voxels.
"""

from dataclasses import dataclass

import numpy as np

from imrd_device.waterfat.candidates import Candidates, FieldSearch
from imrd_device.waterfat.cells import CellGrid, blocks
from imrd_device.waterfat.spectrum import SignalModel
from imrd_device.waterfat.varpro import rotation

_N_STEPS = 6
_WORTHWHILE = 0.7  # a correction must cut the misfit to this share


@dataclass(frozen=True)
class Sample:
    """Bright voxels of unit energy, (echo, voxel), with 1, x, y and z of each, (4, voxel)."""

    signal: np.ndarray
    plane: np.ndarray


@dataclass(frozen=True)
class ReadoutError:
    """Phase planes in radians, (bipolar or first echo, 4), and the log of the gain between readout directions."""

    planes: np.ndarray
    gain: float = 0.0

    def undo(self, te_s: np.ndarray, plane: np.ndarray) -> np.ndarray:
        """The factor (echo, ...) that corrects voxels at `plane`, (4, ...)."""
        patterns, cycles = _patterns(te_s), np.tensordot(self.planes / (2 * np.pi), plane, 1).astype(np.float32)
        size = np.exp(-self.gain * patterns[0]).astype(np.float32).reshape(-1, *[1] * (plane.ndim - 1))
        return rotation(cycles[0], patterns[0], size) * rotation(cycles[1], patterns[1])

    def remove(self, signal: np.ndarray, te_s: np.ndarray, grid: CellGrid) -> None:
        """Correct `signal`, (echo, 4, cell), in place."""
        cells = np.arange(signal.shape[-1])
        for block in blocks(len(cells)):
            signal[..., block] *= self.undo(te_s, grid.plane(np.arange(4)[:, None], cells[block]))

    def describe(self) -> list[str]:
        return [
            f"corrected a {name} phase error of {offset:+.2f} rad at the centre, changing by {x:+.2f} and {y:+.2f} rad "
            f"across the first two axes{remark}"
            for (offset, x, y, _), name, remark in zip(
                self.planes,
                ("bipolar", "first-echo"),
                ("; fat still shifts opposite ways on odd and even echoes, which blurs its edges", ""),
                strict=True,
            )
            if offset
        ]


def _patterns(te_s: np.ndarray) -> np.ndarray:
    """The direction of each readout, as +-1/2 and allowing for echoes left out; and a mark on the first."""
    steps = np.diff(te_s) / np.diff(te_s).min()
    index = np.cumsum([0, *(np.rint(steps) if np.abs(steps - np.rint(steps)).max() < 0.15 else steps**0)])
    return np.array([index % 2 - 0.5, index == 0])


def guess_bipolar(sample: Sample, te_s: np.ndarray) -> ReadoutError:
    """From the second difference of the phase over echoes, in which the field cancels and the error counts twice."""
    signal, direction = sample.signal, _patterns(te_s)[0]
    bends = signal[:-2] * signal[2:] * signal[1:-1].conj() ** 2
    usable = (np.abs(np.diff(te_s, 2)) < 0.15 * np.diff(te_s).min()) & (direction[:-2] != direction[1:-1])
    twice = np.where(direction[1:-1, None] < 0, bends, bends.conj())[usable].sum(axis=0)
    n_bins, n_slopes = 64, 1024
    spectra = np.zeros((2, n_slopes), complex)
    for spectrum, position in zip(spectra, sample.plane[1:3], strict=True):
        np.add.at(spectrum, np.rint(position * n_bins).astype(int), twice)
    spectra = np.fft.fft(spectra)
    axis, peak = np.unravel_index(np.abs(spectra).argmax(), spectra.shape)
    planes = np.zeros((2, 4))
    planes[0, 0] = np.angle(spectra[axis, peak]) / 2
    planes[0, 1 + axis] = np.pi * np.fft.fftfreq(n_slopes, 1 / n_bins)[peak]
    return ReadoutError(planes)


def best_minimum(search: FieldSearch, signal: np.ndarray) -> Candidates:
    """The better minimum of each voxel of `signal`, (echo, voxel)."""
    minima, _ = search.candidates(np.ascontiguousarray(signal[:, None], np.complex64))
    second = minima.misfit[1] < minima.misfit[0]
    return Candidates(*(np.where(second, both[1], both[0]) for both in minima))


def _normal_equations(
    model: SignalModel, signal: np.ndarray, plane: np.ndarray, minimum: Candidates
) -> tuple[np.ndarray, np.ndarray, float]:
    """For the 8 plane terms and the gain, with each voxel's own unknowns projected out; and the misfit before a step.

    Water and fat share a phase here. Otherwise fat would absorb a bipolar error when the echoes alternate in phase.
    """
    te_s = (model.te_s / np.ptp(model.te_s)).astype(np.float32)[:, None]
    water = rotation(
        -minimum.field_hz, model.te_s, np.exp(-np.abs(model.te_s[:, None]) * minimum.r2star_per_s, dtype=np.float32)
    )
    basis = np.array([water, water * model.fat_signal.astype(np.complex64)[:, None]])
    gram, projection = np.einsum("aev,bev->vab", basis.conj(), basis), np.einsum("aev,ev->va", basis.conj(), signal)
    amounts = np.linalg.solve(gram + 1e-9 * np.eye(2), projection[..., None])[..., 0]
    phase = np.exp(1j * np.angle(amounts.sum(axis=1)))
    basis = basis * phase
    fitted = np.einsum("aev,va->ev", basis, (amounts / phase[:, None]).real)
    direction, first = _patterns(model.te_s)[..., None]
    own = [*basis, 1j * fitted, 1j * te_s * fitted, np.abs(te_s) * fitted]
    columns = np.array([*own, 1j * direction * fitted, 1j * first * fitted, direction * fitted, signal - fitted])
    columns = np.ascontiguousarray(columns.transpose(2, 0, 1)).view(float)
    products = columns @ columns.mT
    left = products[:, 5:, 5:] - products[:, 5:, :5] @ np.linalg.solve(
        products[:, :5, :5] + 1e-9 * np.eye(5), products[:, :5, 5:]
    )
    # Voxels that fit badly for other reasons, such as flow, count for less.
    left /= (left[:, 3, 3] + 2 * np.median(left[:, 3, 3]) + 1e-9)[:, None, None]
    term = np.array([0] * 4 + [1] * 4 + [2, 3])
    where = np.concatenate([plane, plane, plane[:1], plane[:1]]).T
    total = np.einsum("vab,va,vb->ab", left[:, term[:, None], term], where, where)
    return total[:9, :9] + 1e-4 * total[9, 9] * np.eye(9), total[:9, 9], total[9, 9]


def fit_readout_error(
    sample: Sample, search: FieldSearch, model: SignalModel, start: ReadoutError, minimum: Candidates, is_bipolar: bool
) -> ReadoutError:
    """Refine `start`, under which the sample has `minimum`. An error that explains little is left at zero."""
    bipolar, first_echo = [0, 1, 2, 3, 8], [4, 5, 6, 7]
    free, values = bipolar if is_bipolar else [], np.append(start.planes, start.gain)
    for step in range(_N_STEPS):
        error = ReadoutError(values[:8].reshape(2, 4).copy(), values[8])
        signal = sample.signal * error.undo(model.te_s, sample.plane) if values.any() else sample.signal
        matrix, vector, misfit = _normal_equations(
            model, signal, sample.plane, best_minimum(search, signal) if step else minimum
        )

        def solve(terms: list[int], matrix: np.ndarray = matrix, vector: np.ndarray = vector) -> np.ndarray:
            change = np.zeros(9)
            change[terms] = np.linalg.solve(matrix[np.ix_(terms, terms)], vector[terms])
            return change

        if len(signal) > 3:
            wider = max((sorted({*free, *terms}) for terms in (bipolar, first_echo)), key=lambda t: solve(t) @ vector)
            if (
                misfit - solve(wider) @ vector < _WORTHWHILE * (misfit - solve(free) @ vector)
                and np.abs(solve(wider)).max() > 0.01
            ):
                free = wider
        if not free:
            break
        values += solve(free)
    return ReadoutError(values[:8].reshape(2, 4), values[8])
