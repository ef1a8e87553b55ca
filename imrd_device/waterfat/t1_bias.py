"""Fat recovers faster than water between pulses, and so is overweighted at short TR and large flip angles."""

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.core.units import MS_PER_S
from imrd_device.waterfat.echo_images import EchoImages
from imrd_device.waterfat.options import Options, check_range

_WARNED_BIAS_POINTS = 1.0


def _saturation(t1_ms: float, tr_ms: float, flip_deg: float) -> float:
    recovery = np.exp(-tr_ms / t1_ms)
    return float((1 - recovery) / (1 - recovery * np.cos(np.radians(flip_deg))))


def t1_saturation(scan: EchoImages, options: Options) -> tuple[float, float, list[str]]:
    """What to divide water and fat by, and a warning if an uncorrected scan is likely to be biased."""
    tr_ms = options.tr_ms or (scan.tr_s and scan.tr_s * MS_PER_S)
    flip_deg = options.flip_deg or scan.flip_deg
    if options.t1_water_ms and options.t1_fat_ms:
        if not (tr_ms and flip_deg):
            raise InputError(
                "the T1 correction needs TR and flip angle, which the file lacks: give --tr-ms and --flip-deg"
            )
        check_range("tr_ms", tr_ms)
        check_range("flip_deg", flip_deg)
        return _saturation(options.t1_water_ms, tr_ms, flip_deg), _saturation(options.t1_fat_ms, tr_ms, flip_deg), []
    if not (tr_ms and flip_deg and scan.field_t):
        return 1.0, 1.0, []
    # Rough values for liver and fat, good enough to decide on a warning.
    t1_water_ms, t1_fat_ms = 500 * scan.field_t**0.4, 300 * scan.field_t**0.25
    water, fat = 0.8 * _saturation(t1_water_ms, tr_ms, flip_deg), 0.2 * _saturation(t1_fat_ms, tr_ms, flip_deg)
    bias = 100 * fat / (water + fat) - 20
    warning = (
        f"T1 weighting (TR {tr_ms:g} ms, flip {flip_deg:g} degrees) lifts a liver PDFF of 20 % by about {bias:.1f} "
        "points: correct it with --t1-water-ms and --t1-fat-ms"
    )
    return 1.0, 1.0, [warning] if bias > _WARNED_BIAS_POINTS else []
