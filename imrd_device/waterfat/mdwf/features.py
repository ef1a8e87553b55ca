"""What the network sees and gives, and the card that says which scans it knows."""

from typing import Self

import msgspec
import numpy as np

from imrd_device.waterfat.spectrum import SignalModel

FORMAT_VERSION = 1
CARD_KEY = "imrd_waterfat"
N_ECHOES = 3
SIDE_MULTIPLE = 16
_R2STAR_SCALE_PER_S = 200.0
_FIELD_SCALE_CYCLES = 0.84  # a cycle per echo spacing: the paper's 400 Hz at its 2.1 ms


class NetworkCard(msgspec.Struct, frozen=True):
    """Stored in the ONNX file."""

    te_s: tuple[float, ...]
    larmor_hz: float
    fat_signal: tuple[tuple[float, float], ...]
    trained_on: str
    format_version: int = FORMAT_VERSION

    @classmethod
    def of(cls, model: SignalModel, trained_on: str) -> Self:
        fat_signal = tuple((float(c.real), float(c.imag)) for c in model.fat_signal[:N_ECHOES])
        return cls(tuple(model.te_s[:N_ECHOES].tolist()), model.larmor_hz, fat_signal, trained_on)

    def covers(self, model: SignalModel) -> bool:
        return bool(
            np.abs(model.te_s[:N_ECHOES] - self.te_s).max() < 0.02 * (self.te_s[1] - self.te_s[0])
            and abs(model.larmor_hz / self.larmor_hz - 1) < 0.01
            and np.abs(model.fat_signal[:N_ECHOES] - np.array(self.fat_signal) @ [1, 1j]).max() < 0.08
        )


def encode(echoes: np.ndarray, te_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From one slice, complex (x, y, 3): the input (6, x, y), and the unit (4, x, y) of each output.

    Each pixel is divided by its own size and first-echo phase, so that the network need not learn to ignore coils.
    The first echo's imaginary channel, which that leaves empty, carries the size.
    """
    size = np.sqrt(np.mean(np.abs(echoes) ** 2, axis=-1))
    bright = np.percentile(size, 99) + np.finfo(np.float32).tiny ** 0.5
    size = np.maximum(size, 0.05 * bright)
    relative = echoes * (np.exp(-1j * np.angle(echoes[..., 0])) / size)[..., None]
    channels = np.stack([relative.real, relative.imag], axis=-1).reshape(*size.shape, -1)
    channels[..., 1] = size / bright
    units = np.broadcast_arrays(size, size, _R2STAR_SCALE_PER_S, _FIELD_SCALE_CYCLES / (te_s[1] - te_s[0]))
    return np.moveaxis(channels, -1, 0).astype(np.float32), np.array(units, np.float32)


def pad_sides(channels: np.ndarray, at_least: int = 0) -> np.ndarray:
    """Zero-pad (channel, x, y) to sides that the network can halve four times."""
    extra = [(0, max(-side % SIDE_MULTIPLE, at_least - side)) for side in channels.shape[1:]]
    return np.pad(channels, [(0, 0), *extra])
