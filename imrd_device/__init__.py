"""Imageless MR decisions on a low-field scanner. For research, not diagnosis.

import imrd_device as imrd

result = imrd.scan("gradientless", "ideal", "sim://?lesion_ml=1.0")
print(result.decision, result.volume_ml, result.interval_ml)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from imrd_device.core.errors import ConsoleError, ImrdError, InputError
    from imrd_device.export.write import export_record
    from imrd_device.record.content import Record
    from imrd_device.record.reader import read_record
    from imrd_device.scanner.profile import load_scanner
    from imrd_device.scanning.analysis import Analyzer, analyze
    from imrd_device.scanning.result import Result
    from imrd_device.scanning.session import Session, scan
    from imrd_device.sequence.protocol import load_protocol

__all__ = [
    "Analyzer", "ConsoleError", "ImrdError", "InputError", "Record", "Result", "Session", "analyze", "export_record",
    "load_protocol", "load_scanner", "read_record", "scan",
]  # fmt: skip

# Imported on first use, so that the command starts quickly.
_NAMES_IN_MODULE = {
    "core.errors": ("ConsoleError", "ImrdError", "InputError"),
    "export.write": ("export_record",),
    "record.content": ("Record",),
    "record.reader": ("read_record",),
    "scanner.profile": ("load_scanner",),
    "scanning.analysis": ("Analyzer", "analyze"),
    "scanning.result": ("Result",),
    "scanning.session": ("Session", "scan"),
    "sequence.protocol": ("load_protocol",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_IN_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
