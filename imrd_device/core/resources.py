"""Finds the shipped data: `sequences/` and `hw/`."""

from pathlib import Path

from imrd_device.core.errors import InputError

_PACKAGE = Path(__file__).resolve().parent.parent


def data_path(*parts: str) -> Path:
    """A shipped file or folder, such as `data_path("hw", "ideal.toml")`, in a wheel or a checkout."""
    in_wheel = _PACKAGE / "data"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parent).joinpath(*parts)


def find_toml(source: str | Path, folder: str, what: str) -> Path:
    """The TOML file that `source` means: a name shipped in `folder`, or a path."""
    shipped = {path.stem: path for path in sorted(data_path(folder).glob("*.toml"))}
    name = str(source).strip().lower().replace("_", "-")
    if name in shipped:
        return shipped[name]
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{what} '{source}' is not a file or a shipped name: give a path, or {', '.join(shipped)}")
    return path
