"""Keeps two scans on this computer off one console, and lets the next one know when the last RF ended."""

import hashlib
import math
import os
import time
from contextlib import suppress

import filelock

from imrd_device.console.address import Address
from imrd_device.core.config import data_folder
from imrd_device.core.errors import ConsoleError


class Claim:
    def __init__(self, address: Address) -> None:
        folder = data_folder("consoles")
        folder.mkdir(parents=True, exist_ok=True)
        self._stamp = folder / hashlib.sha256(str(address).encode()).hexdigest()[:16]
        self._lock = filelock.FileLock(self._stamp.with_suffix(".lock"), timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise ConsoleError(f"{address} is in use by another scan on this computer; wait for that to end") from None

    def last_rf_s(self) -> float:
        """By `time.monotonic`. It lies in the future while the program of a scan that was killed could still run."""
        with suppress(FileNotFoundError):
            return time.monotonic() + self._stamp.stat().st_mtime - time.time()
        return -math.inf

    def note_rf(self, end_s: float) -> None:
        # The time is the date of an empty file: that needs no disk space, and cannot be half written.
        self._stamp.touch()
        os.utime(self._stamp, (time.time(), time.time() + end_s - time.monotonic()))

    def release(self) -> None:
        self._lock.release()
