"""The host's side of the link protocol: a console that is behind a bridge."""

import logging
import math
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TypeVar

import numpy as np

from imrd_device.console.interface import Chunk, Console
from imrd_device.console.link import messages as link
from imrd_device.console.link.messages import Message
from imrd_device.console.wires.wire import Wire
from imrd_device.core.errors import ConsoleError, InputError

R = TypeVar("R", bound=Message)

_log = logging.getLogger(__name__)
_SLICE_S = 0.01
_MAX_WORK_S = 120.0
_MAX_WAIT_FOR_OWNER_S = 2.5


class _Busy(ConsoleError):
    pass


class BridgedConsole(Console):
    """Asks one thing at a time, and repeats the request until it is answered. A repeat is never carried out twice.

    `resend_s` must exceed the time that the largest packet, of `payload_bytes`, takes on the wire.
    """

    def __init__(
        self, connect: Callable[[], Wire], name: str, payload_bytes: int, resend_s: float, timeout_s: float
    ) -> None:
        self._connect, self._name, self._resend_s, self._timeout_s = connect, name, resend_s, timeout_s
        self._wire: Wire | None = connect()
        self._session, self._number = secrets.randbits(63), 0
        self._turn = threading.Lock()
        self._closed = threading.Event()
        self._silent = False
        self._sent_s = 0.0
        try:
            welcome = self._greet(link.Hello(payload_bytes, math.ceil(timeout_s * 500)))
        except BaseException:
            self._hang_up()
            raise
        self.identity = welcome.identity
        if welcome.since_rf_ms is not None:
            self.last_rf_s = time.monotonic() - welcome.since_rf_ms / 1e3
        self._payload_bytes = min(payload_bytes, welcome.payload_bytes)
        self._watchdog_s = welcome.watchdog_ms / 1e3
        self._resend_s = min(resend_s, self._watchdog_s / 3)
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def run(self, words: np.ndarray) -> Generator[Chunk, None, None]:
        program = words.astype("<u4").tobytes()
        for offset in range(0, len(program), self._payload_bytes):
            self._ask(link.Load(offset, program[offset : offset + self._payload_bytes]), link.Ok)
        armed = self._ask(link.Arm(len(program), zlib.crc32(program)), link.Armed)
        self._ask(link.Start(armed.token), link.Ok)
        frame, n_samples = 0, [0, 0]
        while isinstance(reply := self._ask(link.Fetch(frame), Message), link.Samples):
            if reply.frame != frame or len(reply.data) % 8:
                break
            counts = np.frombuffer(reply.data, "<i4").astype(np.int32).reshape(-1, 2)
            frame += 1
            n_samples[reply.channel] += len(counts)
            yield Chunk(reply.channel, counts, excused=self.identity.kind == "virtual")
        if reply != link.Finished(frame, (n_samples[0], n_samples[1])):
            raise ConsoleError(f"the frames from {self._name} do not add up to what it says it sent")

    def stop(self) -> None:
        try:
            self._ask(link.Stop(), link.Ok)
        except ConsoleError as error:
            if not self._silent:
                raise
            raise ConsoleError(f"{error}. A working bridge stops by itself after {self._watchdog_s:g} s") from error

    def close(self) -> None:
        self._closed.set()
        try:
            if not self._silent:
                self._ask(link.Bye(), link.Ok)
        except ConsoleError:
            if not self._silent:
                raise
            # No program is running, so a goodbye that is lost spoils no scan.
            _log.warning("%s did not confirm that the amplifiers are off; its watchdog should see to it", self._name)
        finally:
            with self._turn:
                self._hang_up()

    def _greet(self, hello: link.Hello) -> link.Welcome:
        # A host that was killed keeps the console until the watchdog notices.
        deadline_s = time.monotonic() + min(self._timeout_s, _MAX_WAIT_FOR_OWNER_S)
        while time.monotonic() < deadline_s:
            with suppress(_Busy):
                return self._ask(hello, link.Welcome)
            time.sleep(0.05)
        return self._ask(hello, link.Welcome)

    def _beat(self) -> None:
        while not self._closed.wait(self._watchdog_s / 8):
            with self._turn, suppress(ConsoleError):
                idle = time.monotonic() - self._sent_s > self._watchdog_s / 8
                if idle and not (self._silent or self._closed.is_set()):
                    self._exchange(link.Ping(), self._resend_s)

    def _ask(self, request: Message, expected: type[R]) -> R:
        with self._turn:
            self._silent = False
            try:
                reply = self._exchange(request, self._timeout_s)
            except ConsoleError:
                self._silent = True
                raise
        if isinstance(reply, link.Refused):
            kind = {"input": InputError, "busy": _Busy}.get(reply.cause, ConsoleError)
            raise kind(f"the bridge at {self._name} says: {reply.text}")
        if not isinstance(reply, expected):
            raise ConsoleError(f"{self._name} answered {type(request).__name__} with {type(reply).__name__}")
        return reply

    def _exchange(self, request: Message, timeout_s: float) -> Message:
        self._number += 1
        packet = link.pack(self._session, self._number, request)
        began_s = heard_s = time.monotonic()
        while time.monotonic() - heard_s < timeout_s:
            reply = self._attempt(packet)
            if isinstance(reply, link.Working):
                heard_s = time.monotonic()
                if heard_s - began_s > _MAX_WORK_S + timeout_s:
                    raise ConsoleError(f"the console behind {self._name} has been stuck for {_MAX_WORK_S:g} s")
            elif reply:
                return reply
        raise ConsoleError(
            f"no answer from {self._name} within {timeout_s:g} s; check that `imrd serve` runs there, the cable, "
            f"and that both ends have {'the same baud rate' if self._name.startswith('serial') else 'matching keys'}"
        )

    def _attempt(self, packet: bytes) -> Message | None:
        """Send once, and wait for the answer until it is time to send again."""
        wire = self._wire = self._wire or self._connect()
        try:
            self._sent_s = quiet_s = time.monotonic()
            wire.send(packet)
            while time.monotonic() - quiet_s < self._resend_s and quiet_s - self._sent_s < self._resend_s:
                answer = link.unpack(wire.receive(_SLICE_S))
                if not answer or answer.session != self._session:
                    continue
                if answer.number != self._number:
                    quiet_s = time.monotonic()  # The link is slow, not lossy: more repeats would clog it.
                elif answer.body is None:
                    versions = f"version {answer.version} of the link protocol, and this host version {link.VERSION}"
                    return link.Refused("protocol", f"it speaks {versions}; install the same release on both")
                elif isinstance(answer.body, link.Reply):
                    return answer.body
        except ConsoleError:
            self._hang_up()  # The session outlives the connection: the next attempt makes a new one.
            time.sleep(_SLICE_S)
        return None

    def _hang_up(self) -> None:
        if self._wire:
            self._wire.close()
        self._wire = None
