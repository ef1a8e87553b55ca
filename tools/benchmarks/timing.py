"""What every benchmark shares: a row of results, and how a call is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@dataclass(frozen=True)
class Row:
    feature: str
    size: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    peak_mb: float | None = None
    note: str = ""


def best_of(call: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.perf_counter) -> float:
    """The shortest of `repeats` runs, in seconds."""
    durations_s = []
    for _ in range(repeats):
        start_s = clock()
        call()
        durations_s.append(clock() - start_s)
    return min(durations_s)
