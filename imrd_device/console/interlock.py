"""The serial interlock of the gradient and RF amplifiers."""

import os
import re
import time
from contextlib import ExitStack

from imrd_device.console.wires.serial_port import SerialWire
from imrd_device.core.errors import ConsoleError
from imrd_device.scanner.connection import InterlockSettings

_GREETING = "GPA_VERB 1;"
_STANDBY = ("GPA_SPC:CTL 1;", "GPA_ERRST;", "GPA_ON 0;", "RFPA_VERB 1;", "RFPA_SPC:CTL 1;", "RFPA_RF 0;")
_ON = ("GPA_ON 1;", "RFPA_RF 1;")
_OFF = ("GPA_ON 0;", "RFPA_RF 0;")
_BOOT_S = 2.0
_LINE_S = 0.02


def is_simulated(port: str) -> bool:
    """Whether `port` is a pseudo-terminal, which has no amplifier behind it."""
    return bool(re.fullmatch(r"/dev/(pts/|ttys)\d+", os.path.realpath(port)))


class Interlock:
    """Opening it takes remote control of both amplifiers, and leaves them off."""

    def __init__(self, settings: InterlockSettings) -> None:
        self._settings = settings
        self._wire = SerialWire(settings.port, settings.baud, settings.timeout_s)
        self._may_be_on = True  # The last program to use them may have been killed.
        with ExitStack() as on_failure:
            on_failure.callback(self._wire.close)
            self._greet()
            on_failure.callback(self.switch_off)
            for command in _STANDBY:
                self._command(command)
            on_failure.pop_all()
        self._may_be_on = self._on = False

    def switch_on(self) -> None:
        if not self._on:
            self._may_be_on = True
            for command in _ON:
                self._command(command)
            self._on = True

    def switch_off(self) -> None:
        """Tries both amplifiers whatever the first one answers. Raises ConsoleError unless both confirm."""
        failures, self._on = [], False
        for command in _OFF if self._may_be_on else ():
            try:
                self._command(command)
            except ConsoleError as error:
                failures.append(str(error))
        if failures:
            raise ConsoleError("; ".join(failures))
        self._may_be_on = False

    def close(self) -> None:
        self._wire.close()

    def _greet(self) -> None:
        # Opening the port resets an Arduino, which then misses whatever is sent while it boots.
        began_s = time.monotonic()
        if not self._ask(_GREETING, min(_BOOT_S, self._settings.timeout_s)).startswith(">OK;"):
            self._command(_GREETING)
            # If it was only slow, a second answer is still to come, and must not confirm the next command.
            self._wire.receive(time.monotonic() - began_s)
            time.sleep(_LINE_S)

    def _command(self, command: str) -> None:
        reply = self._ask(command, self._settings.timeout_s)
        if not reply.startswith(">OK;"):
            outcome = f"answered {reply!r:.60} to" if reply else "did not answer"
            raise ConsoleError(
                f"the amplifier interlock on {self._settings.port} {outcome} '{command}'; "
                "check the amplifiers' power and fault lamps, and the port and baud under [interlock]"
            )

    def _ask(self, command: str, timeout_s: float) -> str:
        deadline_s = time.monotonic() + timeout_s
        while self._wire.receive(0) and time.monotonic() < deadline_s:
            pass  # A late reply to an earlier command must not confirm this one.
        self._wire.send(command.encode())
        line = b""
        while not (line.strip() and line.endswith((b"\n", b"\r"))) and time.monotonic() < deadline_s:
            line += self._wire.receive(_LINE_S)
        return line.decode("ascii", "replace").strip()
