"""What a `sim://` URL can ask for."""

from typing import Annotated, Literal
from urllib.parse import unquote

import numpy as np
from msgspec import Meta

from imrd_device.core.errors import InputError
from imrd_device.core.text import Settings
from imrd_device.core.validation import validate
from imrd_device.scanner.faults import SEVERITIES
from imrd_device.scanner.simulation import Snr

FAULTS = ("stall", "overflow", *SEVERITIES)

REFERENCE_ML = 50.0
# NOP words, whose payload a real console ignores. The virtual one takes them as its operator would take a request.
REFERENCE_CUE, RECENTRE_CUE = 0x00CA11B0, 0x00CA11B1

_DETUNED_HZ, _DETUNED_SHARE, _DETUNED_T_PER_M = 20e3, 0.3, 1e-4

Count = Annotated[int, Meta(ge=0)]
Scale = Annotated[float, Meta(ge=0.01, le=100)]
ShimError = Annotated[float, Meta(ge=-2e-3, le=2e-3)]


class Detuning(Settings, frozen=True):
    """How the scanner differs from its profile. The host is never told."""

    detuned: Count = 0
    """Any number but 0 adds 20 kHz, 30 % in RF and in gain, and 0.1 mT/m on each axis. It seeds the signs."""
    larmor_offset_hz: Annotated[float, Meta(ge=-1e6, le=1e6)] = 0.0
    rf_scale: Scale = 1.0
    gain_scale: Scale = 1.0
    shim_x_t_per_m: ShimError = 0.0
    shim_y_t_per_m: ShimError = 0.0
    shim_z_t_per_m: ShimError = 0.0
    """The shims that the magnet needs, beyond the profile's."""

    @property
    def shim_t_per_m(self) -> np.ndarray:
        return np.array([self.shim_x_t_per_m, self.shim_y_t_per_m, self.shim_z_t_per_m])


class Options(Detuning, frozen=True):
    lesion_ml: Annotated[float, Meta(ge=0, le=1000)] = 0.0
    seed: Count = 0
    snr: Snr | None = None
    phantom: str = ""
    """`head`, `water`, `empty`, `loopback` or a label volume. Empty: a procedural slice."""
    slice: Count | Literal["all"] | None = None
    variable: bool = False
    """Draws this subject's relaxation times from the tissue table's spread."""
    realtime: bool = False
    fault: Literal[FAULTS] | None = None  # type: ignore[valid-type]
    severity: Annotated[float, Meta(ge=0, le=1e6)] | None = None

    def __post_init__(self) -> None:
        if self.severity is not None and self.fault not in SEVERITIES:
            raise ValueError(f"severity needs a fault that has one: {', '.join(SEVERITIES)}")

    def detuning(self, uniform_field: bool = False) -> Detuning:
        """The errors, with `detuned` spelt out. A uniform magnet stays shimmed."""
        larmor, rf, gain, *shims = np.random.default_rng(self.detuned).choice([-1.0, 1.0], 6) * bool(self.detuned)
        x, y, z = (self.shim_t_per_m + np.multiply(shims, 0 if uniform_field else _DETUNED_T_PER_M)).tolist()
        return Detuning(
            larmor_offset_hz=float(self.larmor_offset_hz + larmor * _DETUNED_HZ),
            rf_scale=float(self.rf_scale * (1 + rf * _DETUNED_SHARE)),
            gain_scale=float(self.gain_scale * (1 + gain * _DETUNED_SHARE)),
            shim_x_t_per_m=x,
            shim_y_t_per_m=y,
            shim_z_t_per_m=z,
        )


def parse_options(url: str) -> Options:
    start, _, query = url.strip().partition("?")
    if start.lower().rstrip("/") != "sim:":
        raise InputError(f"'{url}' is not a virtual console; write sim://?lesion_ml=1.0&seed=3, with the question mark")
    # Not parse_qsl, which would turn the plus of 1e+3 or of a file's name into a space.
    pairs = [pair.partition("=") for pair in query.split("&") if pair.strip()]
    values = {unquote(key): unquote(value) if equals else "1" for key, equals, value in pairs}
    if len(values) < len(pairs):
        raise InputError(f"console '{url}' gives an option twice; remove one")
    return validate(values, Options, f"console '{url}'")
