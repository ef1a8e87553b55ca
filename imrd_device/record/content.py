"""What a record says of its scan. Nothing in it names a host, a user or a path."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from imrd_device.decide.decision import Decision
from imrd_device.scanner.profile import Scanner
from imrd_device.sequence.protocol import Protocol
from imrd_device.sequence.timeline import Readouts

Status = Literal["complete", "interrupted", "failed", "truncated"]
"""`truncated` is how a record reads without its ending: the program was killed, or the file is cut short or damaged."""

METADATA = "imrd_metadata"
"""The name under which an exported file holds its Summary, as JSON."""

WORD = np.dtype("<u4")
COUNTS = np.dtype(("<i4", 2))
POINT = np.dtype("<c16")
READOUT = np.dtype(
    [
        ("start_s", "<f8"),
        ("dwell_s", "<f8"),
        ("raw_dwell_s", "<f8"),
        ("n_points", "<u4"),
        ("first_raw", "<u4"),
        ("n_raw", "<u4"),
        ("noise", "<u4"),
    ]
)
"""`noise` is 1 for a readout that no RF precedes."""


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """What is known before the scan starts."""

    started: Annotated[datetime, msgspec.Meta(tz=True)]
    subject: str = ""
    note: str = ""
    sequence: str
    """The name of the protocol or Pulseq file."""
    acquisition_hash: str
    protocol: Protocol | None
    scanner: Scanner
    """As used: calibrated, and at the re-centred frequency."""
    console: str
    """The kind of console, such as `virtual` or `hardware`."""
    calibration: dict[str, Any] | None = None
    model_hash: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{1,64}$")] | None = None
    versions: dict[str, str]


class Ending(msgspec.Struct, frozen=True):
    status: Status
    faults: tuple[str, ...] = ()
    """What is known to be wrong with the acquisition. Any fault makes a decision invalid."""
    decision: Decision | None = None


class Summary(msgspec.Struct, frozen=True):
    """A record without its arrays."""

    header: Header
    ending: Ending


def encode(value: object) -> bytes:
    """JSON. Values that a script computed may be NumPy scalars."""
    return msgspec.json.encode(value, enc_hook=np.generic.item)


@dataclass(frozen=True, eq=False)
class Record:
    header: Header
    ending: Ending
    words: np.ndarray
    readouts: np.ndarray
    """One READOUT row for each readout that was planned."""
    counts: np.ndarray
    """The raw samples, int32 of shape (n, 2): I and Q."""
    signal: np.ndarray
    """The complex points of every completed readout, flat. 1.0 is 1 mL of relaxed water tipped by 90 degrees."""

    @property
    def summary(self) -> Summary:
        return Summary(self.header, self.ending)

    @property
    def completed_readouts(self) -> np.ndarray:
        return self.readouts[np.cumsum(self.readouts["n_points"]) <= len(self.signal)]

    def readout_signals(self) -> list[np.ndarray]:
        return np.split(self.signal, np.cumsum(self.completed_readouts["n_points"]))[:-1]

    def times_s(self) -> np.ndarray:
        """The time of each point of `signal`."""
        rows = self.completed_readouts
        return Readouts.of(rows["start_s"], rows["dwell_s"], rows["n_points"]).times_s()
