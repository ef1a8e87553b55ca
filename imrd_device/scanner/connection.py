"""The parts of a scanner profile that say how to drive its console and amplifiers."""

from typing import Literal

from imrd_device.core.text import Settings


class ConsoleSettings(Settings, frozen=True):
    run_mode: Literal["polled", "blocking"] = "polled"


class InterlockSettings(Settings, frozen=True):
    port: str = ""
    """The amplifier interlock's serial port; empty if there is none."""
    baud: int = 115200
