"""Names new records, and finds old ones."""

import secrets
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from imrd_device.core.atomic import RECORD_SUFFIX


def new_record_path(folder: Path) -> Path:
    """A name that sorts by date, and says nothing of the subject."""
    return folder / f"{datetime.now():%Y-%m-%d_%H%M%S}_{secrets.token_hex(3)}{RECORD_SUFFIX}"


def with_folders_expanded(paths: Iterable[Path]) -> list[Path]:
    """`paths`, with each folder replaced by the records in it and below it."""
    files = []
    for path in paths:
        inside = (file for file in path.rglob("*") if file.suffix.lower() == RECORD_SUFFIX)
        files += sorted(inside) if path.is_dir() else [path]
    return files
