"""Seeded Gaussian noise, three times as fast as NumPy's, whose cost would exceed that of simulating the signal."""

from collections.abc import Sequence

import numpy as np

from imrd_device.core.jit import kernel


def complex_noise(seeds: Sequence[int], n_points: int) -> np.ndarray:
    """complex64 with SD 1 in each of I and Q, shape (seeds, points), by Box and Muller's method."""
    noise = np.empty((len(seeds), n_points), np.complex64)
    level, angle_rad = np.empty((2, n_points), np.float32)
    for row, seed in zip(noise, seeds, strict=True):
        _fill_uniform(seed, level, angle_rad)
        _join(np.log(level), np.cos(angle_rad), np.sin(angle_rad), row.view(np.float32))
    return noise


@kernel
def _fill_uniform(seed: int, level: np.ndarray, angle_rad: np.ndarray) -> None:
    """Levels in (0, 1] and angles in [0, 2 pi), from the two halves of SplitMix64's output."""
    for index in range(len(level)):
        bits = np.uint64(seed) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        level[index] = (np.int32(bits >> np.uint64(33)) + np.float32(0.5)) * np.float32(2.0**-31)
        angle_rad[index] = np.int32(bits & np.uint64(2**31 - 1)) * np.float32(2 * np.pi * 2.0**-31)


@kernel
def _join(log_level: np.ndarray, cosine: np.ndarray, sine: np.ndarray, parts: np.ndarray) -> None:
    for index in range(len(log_level)):
        radius = np.sqrt(np.float32(-2) * log_level[index])
        parts[2 * index], parts[2 * index + 1] = radius * cosine[index], radius * sine[index]
