"""Lets stop sequences run, and run to their end, when the process is told to quit."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

_QUIT_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _handled(numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, handler)
        for number in numbers
        if in_main_thread and signal.getsignal(number) is not None
    }
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, earlier in previous.items():
                if signal.getsignal(number) is handler:
                    signal.signal(number, earlier)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C, SIGTERM and SIGHUP until the block is over."""
    held: list[int] = []
    try:
        with _handled(_QUIT_SIGNALS, lambda number, _: held.append(number)):
            yield
    except Exception:
        held.clear()  # The error ends the job just as the signal would, and may say that outputs are still on.
        raise
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Turn the signals that would kill the process on the spot into SystemExit."""
    fatal = [number for number in _QUIT_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    with _handled(fatal, lambda number, _: sys.exit(128 + number)):
        yield
