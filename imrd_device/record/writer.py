"""Writes a record while its scan runs."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

import numpy as np

from imrd_device.core.atomic import check_folder
from imrd_device.core.errors import ImrdError, InputError
from imrd_device.record.content import COUNTS, POINT, WORD, Ending, Header, encode
from imrd_device.record.frames import CRC_BYTES, SIGNATURE, Tag, pack

_SPARE_BYTES = 1_000_000


def check_destination(path: Path, words: np.ndarray, readouts: np.ndarray) -> None:
    """Raise InputError unless a new record of this program can be made at `path`."""
    if path.exists():
        raise InputError(f"{path} exists, and records are never overwritten; choose another name")
    check_folder(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    data_bytes = int(readouts["n_raw"].sum()) * COUNTS.itemsize + int(readouts["n_points"].sum()) * POINT.itemsize
    needed_bytes = data_bytes + words.nbytes + readouts.nbytes + _SPARE_BYTES
    if (free_bytes := shutil.disk_usage(path.parent).free) < needed_bytes:
        raise InputError(
            f"the disk of {path.parent} has {free_bytes / 1e6:.1f} MB of space left, and this record needs "
            f"{needed_bytes / 1e6:.1f} MB; free some, or choose another disk with --out"
        )


class RecordWriter:
    """Hands each append to the operating system at once, so that a kill loses nothing that came before it."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        self.finished = False

    def begin(self, header: Header, words: np.ndarray, readouts: np.ndarray) -> None:
        frames = [(Tag.HEADER, encode(header)), (Tag.WORDS, words.astype(WORD).tobytes())]
        self._write(SIGNATURE + pack(SIGNATURE, *frames, (Tag.READOUTS, readouts.tobytes())))

    def append(self, counts: np.ndarray, points: np.ndarray) -> None:
        """Add raw samples, and the points of the readouts that they completed."""
        frames = [(Tag.COUNTS, np.asarray(counts, COUNTS.base)), (Tag.POINTS, np.asarray(points, POINT))]
        self._append(*((tag, values.tobytes()) for tag, values in frames if len(values)))

    def finish(self, ending: Ending) -> None:
        self._append((Tag.ENDING, encode(ending)))
        self.finished = True
        os.fsync(self._file.fileno())

    def _append(self, *frames: tuple[Tag, bytes]) -> None:
        # Asking the file keeps the CRCs right even if Ctrl-C landed within the previous append.
        self._file.seek(-CRC_BYTES, os.SEEK_END)
        self._write(pack(self._file.read(CRC_BYTES), *frames))

    def _write(self, data: bytes) -> None:
        remaining = memoryview(data)
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            raise ImrdError(
                f"cannot write {self._file.name}: {error.strerror}; free some space, and scan again"
            ) from error


@contextmanager
def recording(path: Path, header: Header, words: np.ndarray, readouts: np.ndarray) -> Iterator[RecordWriter]:
    """A new record. If the block raises, the record is marked partial, and the exception gains a note of its name."""
    with path.open("xb+", buffering=0) as file:
        writer = RecordWriter(file)
        writer.begin(header, words, readouts)
        try:
            yield writer
        except BaseException as error:
            if writer.finished:
                error.add_note(f"The scan had finished, and is recorded in {path}")
                raise
            with suppress(ImrdError, OSError):
                writer.finish(Ending("failed" if isinstance(error, Exception) else "interrupted"))
            error.add_note(f"The scan did not finish. The readouts that it completed are kept in {path}")
            raise
