"""The part of a scanner profile that only the virtual console reads."""

from typing import Literal

from imrd_device.core.text import Settings


class SimulationSettings(Settings, frozen=True):
    snr: float = 500.0
    noise: Literal["per-point", "white"] = "white"
    """`per-point`: peak / snr on each of a readout's 200 points, as in the paper.
    `white`: the relaxed 90-degree signal / snr at a dwell of 0.5 ms."""
