"""The user's defaults and folders. An option beats the environment, which beats the config file."""

import os
from pathlib import Path

import platformdirs
from msgspec.structs import replace

from imrd_device.core.text import Settings, load_toml

_APPLICATION = "imrd-device"
SIMULATOR_URL = "sim://?lesion_ml=1.0&seed=3"
DEFAULT_SCANNER = "physio1"


class Defaults(Settings, frozen=True):
    """The keys of the config file. Each is also an environment variable, such as IMRD_SCANNER."""

    protocol: str = ""
    scanner: str = ""
    console: str = ""
    records: str = ""
    """The folder where scans are saved."""


def config_folder() -> Path:
    return platformdirs.user_config_path(_APPLICATION)


def data_folder(name: str) -> Path:
    """Where things of one kind, such as `calibrations`, are kept. It may not exist yet."""
    return platformdirs.user_data_path(_APPLICATION) / name


def cache_folder(name: str) -> Path:
    """Where things that can be computed again are kept. It may not exist yet."""
    return platformdirs.user_cache_path(_APPLICATION) / name


def load_defaults() -> Defaults:
    path = config_folder() / "config.toml"
    in_file = _anchored(load_toml(path, Defaults), path.parent) if path.exists() else Defaults()
    variables = {key: os.environ.get(f"IMRD_{key.upper()}", "").strip() for key in Defaults.__struct_fields__}
    return replace(in_file, **{key: value for key, value in variables.items() if value})


def _anchored(defaults: Defaults, folder: Path) -> Defaults:
    """Relative paths start at the config file, wherever the command runs."""
    sources = {"protocol": defaults.protocol, "scanner": defaults.scanner}
    paths = {key: source for key, source in sources.items() if (folder / source).is_file()}
    if defaults.records:
        paths["records"] = defaults.records
    return replace(defaults, **{key: str(folder / Path(path).expanduser()) for key, path in paths.items()})


def default_console() -> str:
    return load_defaults().console or SIMULATOR_URL


def default_scanner() -> str:
    return load_defaults().scanner or DEFAULT_SCANNER


def records_folder() -> Path:
    return Path(load_defaults().records or data_folder("records")).expanduser()
