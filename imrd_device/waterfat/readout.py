"""Phase errors of the readout: between the two directions of a bipolar train, and of the first echo.

Each is a pattern over the echoes times a plane over the image, fitted to a sample of voxels.
"""

from dataclasses import dataclass

import numpy as np

from imrd_device.waterfat.candidates import Candidates, FieldSearch, lowest
from imrd_device.waterfat.cells import CellGrid, blocks
from imrd_device.waterfat.spectrum import SignalModel
from imrd_device.waterfat.varpro import rotation

_N_STEPS = 6
_MIN_VOXELS = 50
_N_PHASES = 8
_MAX_SLOPE_RAD = 25.6  # across the image: echoes misaligned by four samples
_MIXTURE_COST = 0.05
_SMALL_RAD = 0.5  # an error that the steps reach from zero
_WORTHWHILE = 0.8  # a correction must cut the misfit to this share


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


NO_ERROR = ReadoutError(np.zeros((2, 4)))


def _patterns(te_s: np.ndarray) -> np.ndarray:
    """The direction of each readout, as +-1/2 and allowing for echoes left out; and a mark on the first."""
    steps = np.diff(te_s) / np.diff(te_s).min()
    index = np.cumsum([0, *(np.rint(steps) if np.abs(steps - np.rint(steps)).max() < 0.15 else steps**0)])
    return np.array([index % 2 - 0.5, index == 0])


def _guess_bipolar(sample: Sample, search: FieldSearch, te_s: np.ndarray) -> ReadoutError:
    """The best phase ramp along either axis, from each voxel's misfit at a few trial phases.

    A phase of pi between the directions only shifts the field, so the trials span pi.
    """
    step = max(1, sample.signal.shape[1] // 130)
    turns = np.exp(-1j * np.outer(_patterns(te_s)[0], np.pi * np.arange(_N_PHASES) / _N_PHASES))
    minimum = best_minimum(search, (sample.signal[:, None, ::step] * turns[..., None]).reshape(len(te_s), -1))
    # Few echoes fit several phases. The one that leaves nearly pure water or fat is the likeliest.
    mixture = np.sqrt(minimum.fat_share * np.abs(1 - minimum.fat_share))
    cost = (np.sqrt(minimum.misfit + 1e-3) + _MIXTURE_COST * mixture).reshape(_N_PHASES, -1)
    # As a Fourier series in the phase, the summed cost of every offset and slope is a matrix product.
    orders = np.arange(1, _N_PHASES // 2)
    series = np.fft.rfft(cost, axis=0)[orders].astype(np.complex64)
    slopes, offsets = np.linspace(-_MAX_SLOPE_RAD, _MAX_SLOPE_RAD, 129), np.pi * (np.arange(32) / 32 - 0.5)
    ramps = rotation(sample.plane[1:3, ::step], -slopes / np.pi)
    sums, powers = [], ramps
    for terms in series:
        sums.append(powers @ terms)
        powers = powers * ramps
    total = (np.stack(sums, axis=-1) @ np.exp(2j * np.outer(orders, offsets))).real
    slope, axis, offset = np.unravel_index(total.argmin(), total.shape)
    planes = np.zeros((2, 4))
    planes[0, 0], planes[0, 1 + axis] = offsets[offset], slopes[slope]
    return ReadoutError(planes)


def best_minimum(search: FieldSearch, signal: np.ndarray) -> Candidates:
    """The better minimum of each voxel of `signal`, (echo, voxel)."""
    minima = Candidates(*search.find_minima(np.ascontiguousarray(signal[:, None], np.complex64))[0])
    return minima.at(lowest(minima.misfit))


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
    return total[:9, :9] + (1e-4 * total[9, 9] + 1e-12) * np.eye(9), total[:9, 9], total[9, 9]


def _solve(matrix: np.ndarray, vector: np.ndarray, terms: list[int]) -> np.ndarray:
    change = np.zeros(len(vector))
    change[terms] = np.linalg.solve(matrix[np.ix_(terms, terms)], vector[terms])
    return change


def fit_readout_error(
    sample: Sample, search: FieldSearch, model: SignalModel, minimum: Candidates, is_bipolar: bool
) -> tuple[ReadoutError, Candidates]:
    """The errors that account for much of the sample's misfit at `minimum`, or else NO_ERROR; and the new minimum."""
    has_spare_echo = len(model.te_s) > 3
    # With three echoes, a gain cannot be told from fat.
    bipolar, first_echo = [0, 1, 2, 3, 8] if has_spare_echo else [0, 1, 2, 3], [4, 5, 6, 7]
    as_read, error, signal, free = minimum, NO_ERROR, sample.signal, bipolar if is_bipolar else []
    guess = _guess_bipolar(sample, search, model.te_s)
    if np.abs(guess.planes).sum() > (_SMALL_RAD if has_spare_echo else 0):
        guessed = signal * guess.undo(model.te_s, sample.plane)
        at_guess = best_minimum(search, guessed)
        if at_guess.misfit.mean() < (_WORTHWHILE if has_spare_echo else 0.5) * minimum.misfit.mean():
            error, signal, minimum, free = guess, guessed, at_guess, bipolar
    for _ in range(_N_STEPS if free or has_spare_echo else 0):
        matrix, vector, misfit = _normal_equations(model, signal, sample.plane, minimum)
        change = _solve(matrix, vector, free)
        for terms in (bipolar, first_echo) if has_spare_echo else ():
            wider = sorted({*free, *terms})
            offer = _solve(matrix, vector, wider)
            if misfit - offer @ vector < _WORTHWHILE * (misfit - change @ vector) and np.abs(offer).max() > 0.01:
                free, change = wider, offer
        if not free:
            break
        error = ReadoutError(error.planes + change[:8].reshape(2, 4), error.gain + change[8])
        signal = sample.signal * error.undo(model.te_s, sample.plane)
        minimum = best_minimum(search, signal)
    if is_bipolar or (error is not NO_ERROR and _is_credible(error, as_read, minimum, has_spare_echo)):
        return error, minimum
    return NO_ERROR, as_read


def _is_credible(error: ReadoutError, before: Candidates, after: Candidates, has_spare_echo: bool) -> bool:
    """A wrong fat spectrum can pass for a readout error, but not in water, nor as a steep ramp over varied tissue."""
    if len(before.misfit) < _MIN_VOXELS:
        return False
    if np.abs(error.planes[0, 1:3]).max() > 1.5 and after.fat_share.std() > 0.15:
        return bool(before.misfit.mean() > 1.5 * after.misfit.mean())
    watery = after.fat_share < 0.005
    gain = _WORTHWHILE * before.misfit[watery] - after.misfit[watery]
    return bool(watery.mean() > 0.05 and gain.mean() > (2e-5 if has_spare_echo else 3e-3))
