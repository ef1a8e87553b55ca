"""Opens records, whole or partial."""

from collections import defaultdict
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.record.content import COUNTS, POINT, READOUT, WORD, Ending, Header, Record, Summary
from imrd_device.record.frames import Tag, check_signature, unpack

T = TypeVar("T")

MAX_RECORD_BYTES = 4_000_000_000
_MAX_HEADER_BYTES = 1_000_000
_MAX_ENDING_BYTES = 64_000


def read_record(path: str | Path) -> Record:
    """Everything up to the end of the file or its first damage; `ending.status` says whether that is all.

    Raises InputError if the file is not a record, is of a newer format, or has lost its header.
    """
    path = Path(path)
    if (size := _size_bytes(path)) > MAX_RECORD_BYTES:
        raise InputError(f"{path} has {size:,} bytes; no record is larger than {MAX_RECORD_BYTES:,}")
    data = path.read_bytes()
    header = _header(data, path)
    payloads = defaultdict(list)
    for tag, payload in unpack(data):
        payloads[tag].append(payload)
    arrays = ((Tag.WORDS, WORD), (Tag.READOUTS, READOUT), (Tag.COUNTS, COUNTS), (Tag.POINTS, POINT))
    try:
        words, readouts, counts, signal = (np.frombuffer(bytearray().join(payloads[tag]), kind) for tag, kind in arrays)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    record = Record(header, _ending(payloads[Tag.ENDING], path), words, readouts, counts, signal)
    described = record.readouts if record.ending.status == "complete" else record.completed_readouts
    if (n_points := described["n_points"].sum()) != len(signal):
        raise InputError(f"{path} is damaged: it has {len(signal)} points, and its readouts have {n_points}")
    return record


def read_summary(path: Path) -> Summary:
    """The header and ending alone, in a time that does not depend on the record's size. Samples are not checked."""
    size = _size_bytes(path)
    with path.open("rb") as file:
        header = _header(file.read(_MAX_HEADER_BYTES), path)
        file.seek(max(size - _MAX_ENDING_BYTES, 0))
        tail = file.read(_MAX_ENDING_BYTES)
    return Summary(header, _ending([payload for _, payload in unpack(tail, tail.rfind(Tag.ENDING))], path))


def decode(json: bytes | memoryview | str, kind: type[T], origin: Path) -> T:
    try:
        return msgspec.json.decode(json, type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} has a damaged {kind.__name__.lower()}: {error}") from error


def _size_bytes(path: Path) -> int:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    return path.stat().st_size


def _header(data: bytes, path: Path) -> Header:
    check_signature(data, str(path))
    tag, payload = next(unpack(data), (None, b""))
    if tag != Tag.HEADER:
        raise InputError(f"{path} is truncated or damaged within its header, so nothing in it can be read")
    return decode(payload, Header, path)


def _ending(payloads: list[memoryview], path: Path) -> Ending:
    return decode(payloads[0], Ending, path) if payloads else Ending("truncated")
