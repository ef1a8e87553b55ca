"""Runs a compiled program to its end, for callers that need no record and no live data."""

from contextlib import closing

import numpy as np

from imrd_device.console.interface import Console
from imrd_device.preprocess.stream import Preprocessor
from imrd_device.program.compiler import Program
from imrd_device.scanner.profile import Scanner


def raw_samples(console: Console, words: np.ndarray, recovery_s: float = 0.0) -> np.ndarray:
    """RX0's counts: int32, shape (n, 2). A real-time console first rests until `recovery_s` after its last RF."""
    usual_s, console.recovery_s = console.recovery_s, recovery_s
    try:
        with closing(console.run(words)) as chunks:
            pieces = [chunk.counts for chunk in chunks if chunk.channel == 0 and len(chunk.counts)]
    finally:
        console.recovery_s = usual_s
    return np.concatenate(pieces) if pieces else np.empty((0, 2), np.int32)


def acquire_checked(
    console: Console, program: Program, scanner: Scanner, recovery_s: float = 0.0
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The program's points (flat, complex, 1.0 = 1 mL), and what is wrong with them, such as clipping."""
    preprocessor = Preprocessor(program.plan, scanner)
    preprocessor.feed(raw_samples(console, program.words, recovery_s))
    preprocessor.finish()
    return preprocessor.signal, tuple(preprocessor.faults)


def acquire(console: Console, program: Program, scanner: Scanner, recovery_s: float = 0.0) -> np.ndarray:
    """The program's points: flat, complex, 1.0 = 1 mL."""
    return acquire_checked(console, program, scanner, recovery_s)[0]
