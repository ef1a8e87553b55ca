"""The container of a record: a signature, then frames of tag, length, payload and CRC.

Each CRC continues from the four bytes before its frame, so a lost or moved frame shows as damage too.
"""

import struct
import zlib
from collections.abc import Iterator
from enum import Enum

from imrd_device.core.errors import InputError

FORMAT_VERSION = 1
_MAGIC = b"\x89IMRD\r\n\x1a"
_WORD = struct.Struct("<I")
CRC_BYTES = _WORD.size
_PREFIX = struct.Struct("<4sI")
SIGNATURE = _MAGIC + _WORD.pack(FORMAT_VERSION)


class Tag(bytes, Enum):
    """The zero byte never occurs in JSON, so the ending can be found by searching backwards."""

    HEADER = b"HDR\0"
    WORDS = b"WRD\0"
    READOUTS = b"RDT\0"
    COUNTS = b"RAW\0"
    POINTS = b"PTS\0"
    ENDING = b"END\0"


def pack(before: bytes, *frames: tuple[Tag, bytes]) -> bytes:
    """The bytes to append to a file whose last bytes are `before`."""
    parts = [before]
    for tag, payload in frames:
        prefix = _PREFIX.pack(tag.value, len(payload))
        crc = zlib.crc32(payload, zlib.crc32(parts[-1][-CRC_BYTES:] + prefix))
        parts += [prefix, payload, _WORD.pack(crc)]
    return b"".join(parts[1:])


def unpack(data: bytes, start: int = len(SIGNATURE)) -> Iterator[tuple[bytes, memoryview]]:
    """The frames from `start` on, up to the first that is cut short or damaged."""
    view = memoryview(data)
    while start >= CRC_BYTES and start + _PREFIX.size <= len(data):
        tag, length = _PREFIX.unpack_from(data, start)
        end = start + _PREFIX.size + length
        if data[end : end + CRC_BYTES] != _WORD.pack(zlib.crc32(view[start - CRC_BYTES : end])):
            return
        yield tag, view[end - length : end]
        start = end + CRC_BYTES


def check_signature(data: bytes, origin: str) -> None:
    if len(data) < len(SIGNATURE) and SIGNATURE.startswith(data):
        raise InputError(f"{origin} is empty or truncated: it has only {len(data)} bytes")
    if not data.startswith(_MAGIC):
        raise InputError(f"{origin} is not a record: it does not begin as a .imrd file does")
    if not data.startswith(SIGNATURE):
        version = int.from_bytes(data[len(_MAGIC) : len(SIGNATURE)], "little")
        raise InputError(f"{origin} has record format {version}, and this release reads {FORMAT_VERSION}: upgrade it")
