"""Turns a timeline into the short list of operations that every spin goes through.

An operation's coefficients depend on the spin, and computing them costs far more than applying them. Sequences repeat
themselves, so coefficients live in a few slots and are recomputed only when an operation is not already in one.
"""

from typing import NamedTuple

import numpy as np

from imrd_device.core.jit import kernel
from imrd_device.sequence.timeline import Pulses, Timeline

LOAD_FREE, LOAD_PULSE, FREE, PULSE, SAMPLE = range(5)
N_SLOTS = 16

# Sampling multiplies a single-precision phasor over and over. Restarting it keeps the error under 1e-5.
_LONGEST_RUN = 128
_PIECE_ON_GRADIENT_RAMP_S = 2e-6
_SAME_S = 1e-12
_SAME_PER_M = 1e-7


class Steps(NamedTuple):
    operations: np.ndarray
    """int64 (n, 4): code, slot, then the row of `values` for a load, or the second slot and the count for a sample."""
    values: np.ndarray
    """(m, 7): duration, gradient moment x, y and z, RF real and imaginary, RF frequency offset."""
    n_points: int


def plan_steps(timeline: Timeline) -> Steps:
    sample_s = timeline.readouts.times_s()
    pulses = _cut_pulses(timeline, sample_s)
    end_s = pulses.start_s + pulses.duration_s
    edges_s = np.concatenate([[0.0], np.column_stack([pulses.start_s, end_s]).ravel(), [timeline.duration_s]])
    times_s = np.concatenate([edges_s, sample_s])
    where = np.column_stack([times_s, *(axis.moment_per_m(times_s) for axis in timeline.gradients)])
    rf = np.column_stack([pulses.b1_hz.real, pulses.b1_hz.imag, pulses.offset_hz])
    most = 2 * len(edges_s) + 3 * len(sample_s)
    operations, values = np.empty((most, 4), np.int64), np.empty((most, 7))
    n_operations, n_values = _emit(where[: len(edges_s)], where[len(edges_s) :], rf, operations, values)
    return Steps(operations[:n_operations], values[:n_values], len(sample_s))


def _cut_pulses(timeline: Timeline, sample_s: np.ndarray) -> Pulses:
    """Cut pulses so that no piece holds a sample, or more than a sliver of a changing gradient."""
    pulses = timeline.pulses
    start_s, end_s = pulses.start_s, pulses.start_s + pulses.duration_s
    if not len(start_s):
        return pulses
    cuts = [sample_s]
    for axis in timeline.gradients:
        if len(axis.t_s):
            cuts.append(axis.t_s)
            cuts += _ramp_cuts(axis.t_s, axis.hz_per_m, start_s, end_s)
    cuts_s = np.concatenate(cuts)
    piece = np.maximum(np.searchsorted(start_s, cuts_s) - 1, 0)
    inside = (cuts_s > start_s[piece] + _SAME_S) & (cuts_s < end_s[piece] - _SAME_S)
    if not inside.any():
        return pulses
    new_start_s = np.union1d(start_s, cuts_s[inside])
    piece = np.searchsorted(start_s, new_start_s, side="right") - 1
    new_end_s = np.minimum(end_s[piece], np.append(new_start_s[1:], np.inf))
    turned = np.exp(2j * np.pi * pulses.offset_hz[piece] * (new_start_s - start_s[piece]))
    return Pulses(new_start_s, new_end_s - new_start_s, pulses.b1_hz[piece] * turned, pulses.offset_hz[piece])


def _ramp_cuts(corner_s: np.ndarray, hz_per_m: np.ndarray, start_s: np.ndarray, end_s: np.ndarray) -> list[np.ndarray]:
    ramp = (np.diff(hz_per_m) != 0) & (np.diff(corner_s) > _PIECE_ON_GRADIENT_RAMP_S)
    from_s, to_s = corner_s[:-1][ramp], corner_s[1:][ramp]
    meets_rf = np.searchsorted(start_s, to_s - _SAME_S) > np.searchsorted(end_s, from_s + _SAME_S)
    return [np.arange(a, b, _PIECE_ON_GRADIENT_RAMP_S) for a, b in zip(from_s[meets_rf], to_s[meets_rf], strict=True)]


@kernel
def _emit(
    edges: np.ndarray, samples: np.ndarray, rf: np.ndarray, operations: np.ndarray, values: np.ndarray
) -> tuple[int, int]:
    """`edges` and `samples` have rows (t, kx, ky, kz). Edges alternate between free intervals and pulses."""
    held = np.full((2, N_SLOTS), -1)
    last_used = np.full((2, N_SLOTS), -1)
    counts = np.zeros(2, np.int64)
    sample = 0
    for edge in range(len(edges) - 1):
        is_pulse = edge % 2
        until_s = np.inf if edge == len(edges) - 2 else edges[edge + 1, 0] + 2 * _SAME_S
        while not is_pulse and sample < len(samples) and samples[sample, 0] <= until_s:
            n = _run_length(samples, sample, until_s)
            _difference(values[counts[1]], samples[sample], edges[edge])
            first = _slot(is_pulse, held, last_used, operations, values, counts)
            _difference(values[counts[1]], samples[sample + n - 1], samples[sample])
            for column in range(4):
                values[counts[1], column] /= max(n - 1, 1)
            _append(operations, counts, SAMPLE, first, _slot(is_pulse, held, last_used, operations, values, counts), n)
            sample += n
        _difference(values[counts[1]], edges[edge + 1], edges[edge])
        if is_pulse:
            for column in range(3):
                values[counts[1], 4 + column] = rf[edge // 2, column]
        if values[counts[1], 0] > _SAME_S:
            slot = _slot(is_pulse, held, last_used, operations, values, counts)
            _append(operations, counts, FREE + is_pulse, slot, slot, slot)
    return counts[0], counts[1]


@kernel
def _run_length(samples: np.ndarray, first: int, until_s: float) -> int:
    """How many samples from `first` are evenly spaced in time and in k."""
    n = 1
    while n < _LONGEST_RUN and first + n < len(samples) and samples[first + n, 0] <= until_s:
        for column in range(4):
            spacing = samples[first + 1, column] - samples[first, column]
            change = samples[first + n, column] - samples[first + n - 1, column] - spacing
            if abs(change) > (_SAME_PER_M if column else _SAME_S):
                return n
        n += 1
    return n


@kernel
def _difference(row: np.ndarray, later: np.ndarray, earlier: np.ndarray) -> None:
    for column in range(7):
        row[column] = later[column] - earlier[column] if column < 4 else 0.0


@kernel
def _slot(
    bank: int, held: np.ndarray, last_used: np.ndarray, operations: np.ndarray, values: np.ndarray, counts: np.ndarray
) -> int:
    """The slot that holds the next row of `values`, loaded in place of the stalest if need be."""
    stalest = 0
    for slot in range(N_SLOTS):
        same = held[bank, slot] >= 0
        for column in range(7):
            tolerance = _SAME_PER_M if column else _SAME_S
            same = same and abs(values[held[bank, slot], column] - values[counts[1], column]) <= tolerance
        if same:
            last_used[bank, slot] = counts[0]
            return slot
        if last_used[bank, slot] < last_used[bank, stalest]:
            stalest = slot
    held[bank, stalest], last_used[bank, stalest] = counts[1], counts[0]
    _append(operations, counts, LOAD_FREE + bank, stalest, counts[1], counts[1])
    counts[1] += 1
    return stalest


@kernel
def _append(operations: np.ndarray, counts: np.ndarray, code: int, slot: int, second: int, third: int) -> None:
    row = operations[counts[0]]
    row[0], row[1], row[2], row[3] = code, slot, second, third
    counts[0] += 1
