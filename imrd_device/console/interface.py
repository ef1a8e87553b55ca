"""What every console offers, real or virtual, on any link."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Identity:
    kind: str
    """`virtual`, or what a MaRCoS server says of itself: `hardware`, `simulation` or `software`."""
    physical: bool
    """Whether RF could reach a real coil. Such a console gives no decision without a calibration."""
    realtime: bool = False
    """Whether programs take their true time, so that the sample needs time to recover between them."""
    scanner: str = ""
    """The name of the profile that a bridge or a virtual console works from; empty if it has none."""
    interlocked: bool = False
    """Whether the amplifier interlock is already being driven."""
    loopback: bool = False
    """Whether the transmitter is cabled to the receiver, which may then be open during RF."""

    @property
    def slowdown(self) -> float:
        """How many times its own length a wait may take. The model of the FPGA works cycle by cycle."""
        return 1000.0 if self.kind == "simulation" else float(self.physical or self.realtime)


@dataclass(frozen=True, eq=False)
class Chunk:
    """The next samples of one receiver channel."""

    channel: int
    counts: np.ndarray
    """int32, shape (n, 2): I and Q as the FIFO holds them. May be empty, as a sign of life."""
    excused: bool = False
    """Whether the lack of samples is no stall: a simulation is being computed, or another deadline is running."""

    @classmethod
    def empty(cls, excused: bool = False) -> Self:
        return cls(0, np.empty((0, 2), np.int32), excused)


class Console(ABC):
    """Runs programs of machine words, one at a time."""

    identity: Identity
    recovery_s: float = 0.0
    """How long after the last RF the next program that transmits may start, on a real-time console."""
    last_rf_s: float = -math.inf
    """When the last RF ended, by `time.monotonic`, as far as is known."""

    def prepare(self) -> None:  # noqa: B027
        """Initialise the gradient board, if there is one. Called while the amplifiers are off."""

    @abstractmethod
    def run(self, words: np.ndarray) -> Generator[Chunk, None, None]:
        """Play `words` (uint32) once, and yield samples as they arrive.

        Raises ConsoleError on any fault. On a console from `open_console`, a fault or closing the generator early
        stops the program and zeroes the outputs.
        """

    @abstractmethod
    def stop(self) -> None:
        """Stop any program and bring every output to zero. Raises ConsoleError if that cannot be confirmed."""

    @abstractmethod
    def close(self) -> None:
        """Leave the outputs at zero and release the link."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
