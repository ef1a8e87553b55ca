"""Writes files so that a kill or a full disk leaves the old file or the new one, never part of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imrd_device.core.errors import InputError

RECORD_SUFFIX = ".imrd"


def check_folder(folder: Path) -> None:
    """Raise InputError unless files can be made in `folder`, which need not exist yet. For use before a long job."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so nothing can be saved in it; choose a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"the folder {nearest.absolute()} cannot be written to; choose another, or change its rights")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which becomes `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device; give the name of a file to write")
    if path.exists() and path.suffix.lower() == RECORD_SUFFIX:
        raise InputError(f"{path} is a record, and records are never overwritten; choose another name")
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".partial-{secrets.token_hex(4)}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.filename is None or error.filename == str(scratch):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)
