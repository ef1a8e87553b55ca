"""Simulated slices with known water, fat, R2* and field, for training and for measuring accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from imrd_device.waterfat.spectrum import SignalModel

PAPER_TE_S = 1.3e-3 + 2.1e-3 * np.arange(6)
PAPER_MODEL = SignalModel.of(PAPER_TE_S, 1.5)


@dataclass(frozen=True)
class Phantom:
    """The truth of one slice. Every array is (x, y)."""

    water: np.ndarray
    fat: np.ndarray
    r2star_per_s: np.ndarray
    field_hz: np.ndarray
    phase_rad: np.ndarray
    regions: np.ndarray
    """Labels from 1: the liver of an abdomen, or the inside of each vial."""

    def echoes(self, rng: np.random.Generator, snr: float, model: SignalModel = PAPER_MODEL) -> np.ndarray:
        """Complex (x, y, echo). `snr` is the regions' signal at time 0 over the noise SD of each real part."""
        basis = model.basis(self.field_hz, self.r2star_per_s)
        clean = basis[..., 0] * self.water[..., None] + basis[..., 1] * self.fat[..., None]
        noise = (
            rng.standard_normal((*clean.shape, 2)) @ [1, 1j] * (self.water + self.fat)[self.regions > 0].mean() / snr
        )
        return (clean * np.exp(1j * self.phase_rad)[..., None] + noise).astype(np.complex64)


def random_abdomen(rng: np.random.Generator, size: int = 192) -> Phantom:
    """A slice with a liver of 0 to 40 % fat, an eighth of them iron-loaded, and a field within 230 Hz."""

    def texture(cells: int) -> np.ndarray:
        return ndimage.zoom(rng.standard_normal((cells, cells)), size / cells, order=2)

    x, y = np.meshgrid(*[np.linspace(-1, 1, size)] * 2, indexing="ij")
    u, v = x / rng.uniform(0.72, 0.92) + 0.03 * texture(5), y / rng.uniform(0.55, 0.8) + 0.03 * texture(5)

    def organ(centre_u: float, centre_v: float, radius_u: float, radius_v: float) -> np.ndarray:
        (shift_u, shift_v), scale = rng.normal(0, 0.03, 2), rng.uniform(0.85, 1.15)
        return np.hypot((u - centre_u - shift_u) / radius_u, (v - centre_v - shift_v) / radius_v) < scale

    depth, wall = np.hypot(u, v), rng.uniform(0.76, 0.94)
    cavity = depth < wall - 0.08
    liver = cavity & organ(-0.38, -0.08, 0.45, 0.6)
    vessels, spine = liver & (texture(28) > 1.7), cavity & organ(0, 0.5, 0.13, 0.17)
    gas = cavity & ~liver & (texture(10) > 1.3)
    liver_r2star = rng.uniform(80, 300) if rng.random() < 0.125 else rng.uniform(22, 60)
    tissues = [  # where, proton density, fat fraction, R2*; later ones cover earlier ones
        (depth < 1, 1.0, rng.uniform(0.86, 0.98), rng.uniform(25, 55)),
        (depth < wall, 0.7, rng.uniform(0.01, 0.15), rng.uniform(28, 42)),
        (cavity, 0.95, rng.uniform(0.7, 0.95), rng.uniform(30, 70)),
        (cavity & (texture(16) > rng.uniform(-0.6, 0.6)), 0.75, rng.uniform(0, 0.1), rng.uniform(15, 70)),
        (cavity & organ(0.55, 0.25, 0.17, 0.3), 0.8, rng.uniform(0, 0.02), rng.uniform(12, 35)),
        (cavity & organ(0.2, 0.05, 0.2, 0.09), 0.75, rng.uniform(0, 0.6), rng.uniform(20, 50)),
        (gas, 0.02, 0.0, 150.0),
        (liver, 0.8, 0.4 * rng.random() ** 1.5, liver_r2star),
        (vessels, 0.7, 0.0, rng.uniform(8, 20)),
        (spine, 0.55, rng.uniform(0.25, 0.7), rng.uniform(70, 160)),
    ]
    maps = np.zeros((3, size, size))
    for where, *values in tissues:
        maps[:, where] = np.array(values)[:, None]
    density = maps[0] * np.exp(0.15 * texture(4) + 0.04 * texture(24))
    fraction = np.clip(maps[1] * (1 + 0.03 * texture(8)), 0, 1)
    water, fat, decay = (ndimage.gaussian_filter(density * part, 0.6) for part in (1 - fraction, fraction, maps[2]))

    shim_hz = np.tensordot(rng.normal(0, 35, 6), [np.ones_like(x), x, y, x * y, x * x - 0.3, y * y - 0.3], 1)
    air_hz = rng.uniform(-150, 150) * ndimage.gaussian_filter(gas * 1.0, size / 50)
    return Phantom(
        water,
        fat,
        r2star_per_s=decay / np.maximum(water + fat, 1e-6),
        field_hz=230 * np.tanh((shim_hz + air_hz + rng.uniform(3, 20) * texture(7)) / 230),
        phase_rad=rng.uniform(-np.pi, np.pi) + texture(3),
        regions=ndimage.binary_erosion(liver & ~vessels & ~spine, iterations=2).astype(int),
    )


def vials(fat_percent: Sequence[float], r2stars_per_s: Sequence[float], pitch: int = 24, bath: bool = False) -> Phantom:
    """A vial for each fat fraction (along x) and R2* (along y), in air or in water, under a curved field."""
    x, y = np.indices((pitch * len(fat_percent), pitch * len(r2stars_per_s)))
    radius = np.hypot(x % pitch - pitch / 2, y % pitch - pitch / 2) / pitch
    inside, u, v = radius < 0.4, 2 * x / len(x) - 1, 2 * y / y.shape[1] - 1
    fat = inside * np.array(fat_percent)[x // pitch] / 100
    return Phantom(
        water=(inside | bath) - fat,
        fat=fat,
        r2star_per_s=np.where(inside, np.array(r2stars_per_s)[y // pitch], 25.0),
        field_hz=20 + 70 * u - 40 * v + 60 * u * v - 50 * v * v,
        phase_rad=0.5 + u + v * v,
        regions=(radius < 0.3) * (1 + x // pitch * len(r2stars_per_s) + y // pitch),
    )
