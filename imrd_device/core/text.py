"""Reads text files into validated values."""

import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from imrd_device.core.errors import InputError

T = TypeVar("T")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A validated table of a settings file. Unknown keys are errors."""


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def parse_toml(text: str, kind: type[T], origin: str) -> T:
    """Validate TOML `text` as `kind`. `origin` names it in errors."""
    try:
        return msgspec.convert(tomllib.loads(text), kind)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{origin}: {error}") from error


def load_toml(path: Path, kind: type[T]) -> T:
    return parse_toml(read_text(path), kind, str(path))


def dump_toml(value: msgspec.Struct) -> str:
    return msgspec.toml.encode(value).decode()
