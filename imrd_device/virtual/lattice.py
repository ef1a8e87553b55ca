"""Replaces a sample's voxels by spins evenly spread in frequency, for programs that play no changing gradient.

Such a program cannot tell where a spin is, only its tissue, B0 and B1, so the signal is an integral over the line. A
voxel grid samples that integral at random and leaves false echoes of 1 / sqrt(voxels). A smooth lattice is exact until
a pathway has dephased for the inverse of its spacing, and by then T2 has removed the pathway.
"""

import numpy as np

from imrd_device.physics.spins import Spins
from imrd_device.virtual.sample import joined

_ROUGHNESS = 0.02
"""The field's variation below the size of a voxel, as a share of its SD over the tissue."""
_BINS_PER_ROUGHNESS = 2
_KERNEL = np.exp(-((np.arange(-9, 10) / _BINS_PER_ROUGHNESS) ** 2) / 2)
_T2_SPANS = 5.0
_LONGEST_DEPHASING_S = 6.0
_FEWEST, _MOST = 1000, 50_000


def spectral_lattice(spins: Spins, duration_s: float, fineness: float = 1.0) -> Spins:
    """Spins at the origin with the same signal as `spins`. `fineness` multiplies their number."""
    parts, left = [], np.ones(len(spins), bool)
    while left.any():
        t1_s, t2_s = spins.t1_s[left.argmax()], spins.t2_s[left.argmax()]
        own = (spins.t1_s == t1_s) & (spins.t2_s == t2_s)
        left &= ~own
        dephasing_s = min(_T2_SPANS * t2_s, _LONGEST_DEPHASING_S, duration_s)
        parts.append(
            Spins.of(t1_s, t2_s, *_line(spins.pd[own], spins.b0_hz[own], spins.b1[own], dephasing_s, fineness))
        )
    return joined(parts)


def _line(
    pd: np.ndarray, b0_hz: np.ndarray, b1: np.ndarray, dephasing_s: float, fineness: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bin_hz = _ROUGHNESS * b0_hz.std() / _BINS_PER_ROUGHNESS
    if bin_hz < 1e-9 or not pd.any():
        return pd, b0_hz, b1
    place = (b0_hz - b0_hz.min()) / bin_hz
    lower = place.astype(int)
    both, shares = np.concatenate([lower, lower + 1]), np.concatenate([1 + lower - place, place - lower])
    density, b1_sum, b1_squares = (
        np.convolve(np.bincount(both, shares * np.tile(pd * b1**power, 2)), _KERNEL / _KERNEL.sum())
        for power in range(3)
    )
    edges_hz = b0_hz.min() + bin_hz * (np.arange(len(density) + 1) - len(_KERNEL) / 2)

    # Spacing widens where the line is weak. Being uneven, it also smears what aliasing is left instead of focusing it.
    crowding = np.cumsum(np.append(0, (density / density.max()) ** 0.25 * bin_hz))
    n_spins = 2 * round(fineness * np.clip(2 * crowding[-1] * dephasing_s, _FEWEST, _MOST) / 2)
    cell_edges_hz = np.interp(np.linspace(0, crowding[-1], n_spins + 1), crowding, edges_hz)

    def in_cells(values: np.ndarray) -> np.ndarray:
        return np.diff(np.interp(cell_edges_hz, edges_hz, np.cumsum(np.append(0, values))))

    weight = np.maximum(in_cells(density), 1e-300)
    mean_b1 = in_cells(b1_sum) / weight
    b1_sd = np.sqrt(np.maximum(in_cells(b1_squares) / weight - mean_b1**2, 0))
    # Neighbours lie one SD either side of the mean B1 at their frequency: two-point Gauss quadrature.
    return weight, (cell_edges_hz[1:] + cell_edges_hz[:-1]) / 2, mean_b1 + b1_sd * np.resize([1, -1], n_spins)
