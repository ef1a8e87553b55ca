"""Compiles a timeline's RF: the TX values, their oscillator and the amplifier's gate."""

from typing import NamedTuple

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.program.assembler import Changes
from imrd_device.program.controls import retune
from imrd_device.program.words import TX_FULL_SCALE, TX_LATENCY
from imrd_device.scanner.profile import Scanner
from imrd_device.sequence.timeline import Timeline


class Bursts(NamedTuple):
    """The stretches of unbroken RF, in cycles before rounding."""

    starts: np.ndarray
    ends: np.ndarray
    flip_error_rad: float = 0.0
    flip_error_fraction: float = 0.0


def compile_pulses(changes: Changes, timeline: Timeline, scanner: Scanner, origin: int, carrier_step: int) -> Bursts:
    """Add the timeline's pulses to `changes`, with its time zero at cycle `origin`."""
    pulses, rf = timeline.pulses, scanner.rf
    playing = np.flatnonzero((pulses.b1_hz != 0) & (pulses.duration_s != 0))
    if not len(playing):
        return Bursts(np.zeros(0), np.zeros(0))

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if np.count_nonzero(wrong):
            raise InputError(f"the RF at {timeline.locate(pulses.start_s[playing[wrong.argmax()]])} {problem}")

    exact_starts = pulses.start_s[playing] * scanner.clock_hz + origin
    exact_lengths = pulses.duration_s[playing] * scanner.clock_hz
    exact_ends = exact_starts + exact_lengths
    gaps = exact_starts[1:] - exact_ends[:-1]
    refuse(gaps < -0.5, "overlaps the pulse after it; separate them")
    is_last = np.ones(len(playing), bool)
    is_last[:-1] = gaps > 0.5
    lasts = np.flatnonzero(is_last)
    firsts = np.concatenate([[0], lasts[:-1] + 1])
    starts, ends = np.rint(exact_starts).astype(np.int64), np.rint(exact_ends).astype(np.int64)
    np.copyto(ends[:-1], starts[1:], where=~is_last[:-1])
    refuse(ends <= starts, f"is shorter than a tick, {1 / scanner.clock_hz:.3g} s; lengthen it")

    # Stretching a whole burst's amplitude keeps its area, and keeps the equal pieces of a shaped pulse equal.
    stretch = (exact_ends[lasts] - exact_starts[firsts]) / (ends[lasts] - starts[firsts])
    wanted = pulses.b1_hz[playing] / rf.full_scale_hz
    amplitude = np.abs(wanted)
    refuse(
        amplitude > 1,
        f"needs up to {amplitude.max():.4g} of full scale (rf.full_scale_hz is {rf.full_scale_hz:g}), and anything "
        "above 1 would wrap; use a longer, weaker pulse",
    )
    refuse(
        (np.maximum.reduceat(amplitude, firsts) < 0.5 / TX_FULL_SCALE).repeat(lasts - firsts + 1),
        f"is weaker than one step of the DAC, {rf.full_scale_hz / TX_FULL_SCALE:.3g} Hz; use a shorter, stronger pulse",
    )
    scale = TX_FULL_SCALE * stretch.repeat(lasts - firsts + 1)
    wanted = wanted * scale
    if np.count_nonzero(offset_hz := pulses.offset_hz[playing]):
        gathered_rad, _ = retune(changes, 0, starts, offset_hz, carrier_step)
        wanted *= np.exp(2j * np.pi * offset_hz * (starts - exact_starts) / scanner.clock_hz - 1j * gathered_rad)
    if rf.conjugate:
        wanted = wanted.conj()
    parts = np.rint(wanted.view(float)).clip(-TX_FULL_SCALE, TX_FULL_SCALE)
    codes = parts.astype(np.int64)

    # Rounding can close a gap of under a tick.
    silences = ends[lasts[np.append(ends[lasts[:-1]] < starts[firsts[1:]], True)]] - TX_LATENCY
    for field, values in (("tx0_i", codes[::2]), ("tx0_q", codes[1::2])):
        changes.set_many(field, starts - TX_LATENCY, values)
        changes.set_many(field, silences, 0)
    opens, closes = starts[firsts] - round(rf.blanking_s * scanner.clock_hz), ends[lasts]
    apart = np.ones(len(opens) + 1, bool)
    apart[1:-1] = opens[1:] > closes[:-1]
    changes.set_many("tx_gate", opens[apart[:-1]], 1)
    changes.set_many("tx_gate", closes[apart[1:]], 0)

    lengths = ends - starts
    area_error = np.abs(
        np.add.reduceat(parts.view(complex) * lengths - wanted * (TX_FULL_SCALE / scale) * exact_lengths, firsts)
    )
    area = np.add.reduceat(amplitude * exact_lengths, firsts) * TX_FULL_SCALE
    rad_per_area = 2 * np.pi * rf.full_scale_hz / (TX_FULL_SCALE * scanner.clock_hz)
    return Bursts(
        exact_starts[firsts],
        exact_ends[lasts],
        float(area_error.max() * rad_per_area),
        float((area_error / area).max()),
    )
