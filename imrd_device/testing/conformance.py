"""What every console must do, real or virtual, on any link. Each check returns what it measured."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from imrd_device.console.acquire import raw_samples
from imrd_device.sequence.timeline import Pulses, Readouts
from imrd_device.testing.loopback import loopback_gain, loopback_phase, loopback_sign, loopback_timing
from imrd_device.testing.outcome import CheckSkippedError, Outcome, outcome_of, require
from imrd_device.testing.rig import DWELL_S, Rig

_SPIKE_SD = 6.5


def handshake(rig: Rig) -> str:
    identity = rig.console.identity
    rig.console.stop()
    profile = f", set up as scanner '{identity.scanner}'" if identity.scanner else ""
    return f"a {'physical' if identity.physical else 'simulated'} console ({identity.kind}){profile}; outputs at zero"


def sample_counts(rig: Rig) -> str:
    program = rig.compile(Readouts.of([0, 2e-3, 5e-3], [20e-6, 33e-6, 150e-6], [50, 64, 11]))
    # Twice, because what one run leaves in a counter or a FIFO shows in the next.
    counts = [len(raw_samples(rig.console, program.words)) for _ in range(2)]
    require(counts == [program.plan.n_samples] * 2, f"{counts} samples came where {program.plan.n_samples} were due")
    return f"{counts[0]} samples at three rates, twice"


def noise(rig: Rig) -> str:
    if rig.console.identity.kind == "simulation":
        raise CheckSkippedError("the model of the FPGA has no receiver noise")
    points = rig.measure(Readouts.of(0, DWELL_S, 1000))
    parts = (points - points.mean()).view(float)
    sd, limits = float(parts.std()), rig.bench.noise
    require(sd > 0, "every sample is the same; check the receiver's cable and the board image")
    require(sd >= limits.min_sd, f"the SD is {sd:.3g}, under noise.min_sd ({limits.min_sd:g}); is the preamplifier on?")
    require(sd <= (limits.max_sd or np.inf), f"the SD is {sd:.3g}, over noise.max_sd; check the shield and grounding")
    peak = np.abs(parts).max() / sd
    require(peak < _SPIKE_SD, f"a sample stands out by {peak:.1f} SD; look for sparks or switching supplies")
    # The power in each bin of white noise is exponential: one in 1e10 reaches 23 times the mean.
    power = np.abs(np.fft.fft(parts.view(complex))) ** 2
    line_hz, strength = np.fft.fftfreq(len(power), DWELL_S)[power.argmax()], power.max() / power.mean()
    require(strength < 30, f"interference at {line_hz:+.0f} Hz, {strength:.0f} times the noise; check the shield")
    return f"SD {sd:.3g} at a dwell of {DWELL_S * 1e6:g} us, without spikes or lines"


def clock(rig: Rig) -> str:
    if not rig.console.identity.realtime:
        raise CheckSkippedError("this console does not run in real time")
    program = rig.compile(Readouts.of([0, 0.3], DWELL_S, 8))
    began_s = time.monotonic()
    raw_samples(rig.console, program.words)
    took_s, due_s = time.monotonic() - began_s, program.report.duration_s
    require(took_s > 0.98 * due_s, f"a program of {due_s:.3f} s ended in {took_s:.3f} s; check clock_hz in the profile")
    return f"a program of {due_s:.3f} s took {took_s:.3f} s"


def transmit(rig: Rig) -> str:
    rig.require_transmitter()
    pulse = Pulses.of(0, 20e-6, rig.amplitude * rig.scanner.rf.full_scale_hz)
    points = rig.measure(Readouts.of(rig.scanner.rf.dead_time_s + 1e-3, DWELL_S, 50), pulse)
    return f"one pulse, then samples of up to {np.abs(points).max():.3g} without clipping"


def abort(rig: Rig) -> str:
    if rig.scanner.console.run_mode == "blocking":
        raise CheckSkippedError("console.run_mode is 'blocking', and such a run cannot be aborted")
    long_program = rig.compile(Readouts.of(np.arange(20) * 0.1, DWELL_S, 100))
    with closing(rig.console.run(long_program.words)) as chunks:
        next(chunk for chunk in chunks if len(chunk.counts))
        began_s = time.perf_counter()
    took_s = time.perf_counter() - began_s
    sample_counts(rig)
    require(took_s < (rig.bench.max_abort_s or np.inf), f"stopping took {took_s:.3g} s, more than max_abort_s")
    return f"outputs confirmed at zero after {took_s * 1e3:.1f} ms, and the next run is whole"


CHECKS: dict[str, Callable[[Rig], str]] = {
    check.__name__: check
    for check in (
        *(handshake, sample_counts, noise, clock, abort),
        *(transmit, loopback_gain, loopback_sign, loopback_phase, loopback_timing),
    )
}
BASIC_CHECKS = ("handshake", "sample_counts", "abort")


def run_checks(rig: Rig) -> Iterator[Outcome]:
    """In order, the checks without RF first. A console that fails the basic ones is not made to transmit."""
    broken = False
    for name, check in CHECKS.items():
        outcome = Outcome(name, "skip", "a basic check failed") if broken else outcome_of(name, partial(check, rig))
        broken |= outcome.status == "fail" and name in BASIC_CHECKS
        yield outcome
