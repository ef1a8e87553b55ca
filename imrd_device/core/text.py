"""Reads text files, as people and their programs save them, into validated values."""

import csv
import io
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import TypeVar

import charset_normalizer
import msgspec

from imrd_device.core.errors import InputError
from imrd_device.core.file_kinds import other_kind
from imrd_device.core.validation import keyword, validate

T = TypeVar("T")
Row = TypeVar("Row", bound=msgspec.Struct)

MAX_TOML_BYTES = 4_000_000
MAX_TABLE_BYTES = 50_000_000
MAX_TEXT_BYTES = 500_000_000
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_TEXT_ENDINGS = (".toml", ".seq", ".json", ".csv")
_BARE_VALUE = re.compile(r"""^([\w .-]+=) *+([^\s"'\[{#][^\n#"']*)(?=#|$)""", re.MULTILINE)


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A validated table of a settings file. Unknown keys are errors."""


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A file in Unicode or Windows-1252, with any line ends."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{path} has {size:,} bytes; the limit for this kind of file is {max_bytes:,}")
    # The first that decodes it, as the library's own ranking can take Chinese in UTF-8 for Windows-1252.
    readings = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=10)
    text = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if text is None or "\0" in str(text):
        if path.suffix.lower() not in _TEXT_ENDINGS and (kind := other_kind(path)):
            raise InputError(f"{path} is {kind}, and a text file is needed here; check which file goes where")
        raise InputError(f"{path} is not text; save it as plain text in UTF-8")
    return unicodedata.normalize("NFC", str(text)).replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, kind: type[T], origin: str) -> T:
    """Validate TOML `text` as `kind`. `origin` names it in errors."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        # Quoted, a value such as 0,5 or True or 150 us reaches the validation, which knows what the key expects.
        table = tomllib.loads(_BARE_VALUE.sub(lambda line: f"{line[1]} '{line[2].strip(' “”')}' ", text))
    except RecursionError:
        raise InputError(f"{origin}: brackets are nested hundreds deep; no setting needs more than three") from None
    except ValueError as error:
        place = re.search(r"line (\d+), column", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
        raise InputError(
            f"{origin}: {error}: {line.strip()!r:.120}. TOML needs key = value or [table] on each line, "
            "decimal points in lists, and single quotes around a Windows path"
        ) from error
    return validate(table, kind, origin)


def load_toml(path: Path, kind: type[T]) -> T:
    return parse_toml(read_text(path, MAX_TOML_BYTES), kind, str(path))


def dump_toml(value: msgspec.Struct) -> str:
    return msgspec.toml.encode(value).decode()


def read_table(path: Path, kind: type[Row]) -> list[Row]:
    """The rows of a CSV file, whose columns are the fields of `kind`. Other columns and title lines are ignored."""
    text = read_text(path, MAX_TABLE_BYTES).replace("\N{NO-BREAK SPACE}", " ")
    fields = {field.encode_name: field.required for field in msgspec.structs.fields(kind)}
    required = [name for name in fields if fields[name]]
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            names = ([keyword(cell) for cell in cells] for cells in reader)
            header = next((cells for cells in names if set(required) <= set(cells)), None)
            lines = [(f"{path}, line {reader.line_num}", cells) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote") from error
        if header and lines:
            if repeated := [name for name in fields if header.count(name) > 1]:
                raise InputError(f"{path} has two columns named {repeated[0]}; remove one")
            return [validate(_named(cells, header, fields, origin), kind, origin) for origin, cells in lines]
    raise InputError(f"{path} needs a header line with the columns {', '.join(required)}, and rows below it")


def _named(cells: list[str], header: list[str], fields: dict[str, bool], origin: str) -> dict[str, str]:
    if "".join(cells[len(header) :]).strip():
        raise InputError(f"{origin} has more cells than the header; quote any value that holds a decimal comma")
    return {name: cell for name, cell in zip(header, cells, strict=False) if name in fields and cell.strip()}
