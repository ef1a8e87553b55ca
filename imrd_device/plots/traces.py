"""Turns complex readouts into lines that can be read."""

import numpy as np

Window = tuple[float, float] | None
"""The times to show, or None for all."""

_MOST_WHOLE_READOUTS = 300


def principal_phase(signal: np.ndarray) -> complex:
    """The factor that makes `signal` as nearly real as it can be, with its largest point positive."""
    turn = np.exp(-0.5j * np.angle(np.sum(signal**2)))
    return -turn if signal.size and (turn * signal.flat[np.argmax(abs(signal))]).real < 0 else turn


def trace(
    times_s: np.ndarray, values: np.ndarray, n_points: np.ndarray, window_s: Window
) -> tuple[np.ndarray, np.ndarray]:
    """A line that breaks between readouts; of many short ones, a line through their centres that breaks at pauses."""
    readout = np.repeat(np.arange(len(n_points)), n_points)
    if window_s:
        shown = (window_s[0] <= times_s) & (times_s <= window_s[1])
        times_s, values, readout = times_s[shown], values[shown], readout[shown]
    breaks = 1 + np.flatnonzero(np.diff(readout))
    if len(breaks) > _MOST_WHOLE_READOUTS:
        centres = (np.append(0, breaks) + np.append(breaks, len(readout))) // 2
        times_s, values = times_s[centres], values[centres]
        breaks = 1 + np.flatnonzero(np.diff(times_s) > 1.5 * np.median(np.diff(times_s)))
    return np.insert(times_s, breaks, np.nan), np.insert(values, breaks, np.nan)
