"""Joins the separate magnitude, phase, real and imaginary images of DICOM and NIfTI into one complex scan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.waterfat.echo_images import EchoImages, check_size

Part = Literal["magnitude", "phase", "real", "imaginary", "complex"]

_PART_OF_WORD: dict[str, Part] = {
    **dict.fromkeys(["P", "PH", "PHASE", "PHASE MAP"], "phase"),
    **dict.fromkeys(["R", "REAL"], "real"),
    **dict.fromkeys(["I", "IMAG", "IMAGINARY"], "imaginary"),
}
_MAP_WORDS = {
    *("W", "F", "IP", "OP", "WATER", "FAT", "IN_PHASE", "OUT_PHASE", "OPP_PHASE", "OUT_OF_PHASE", "FF", "FAT_FRAC"),
    *("FAT_FRACTION", "PDFF", "B0", "B0_UNSPECIFIED", "FIELD_MAP", "FIELDMAPHZ", "T2_STAR", "R2_STAR", "T2_STAR MAP"),
    *("R2_STAR MAP", "SWI", "SW_M", "SW_P", "MNIP", "HZ", "%", "MS"),
}
_PHASE_RANGES = {
    "radians": (-np.pi, np.pi),
    "radians from 0": (0, 2 * np.pi),
    "degrees": (-180, 180),
    "degrees from 0": (0, 360),
    "0..4095": (0, 4096),
    "-2048..2047": (-2048, 2048),
    "milliradians": (-1000 * np.pi, 1000 * np.pi),
    "milliradians from 0": (0, 2000 * np.pi),
    "-4096..4094": (-4096, 4096),
    "-32768..32767": (-32768, 32768),
    "0..65535": (0, 65536),
}


@dataclass(frozen=True)
class Frame:
    """One part of one echo: a slice (x, y, 1) from DICOM, or a volume from NIfTI."""

    origin: Path
    pixels: Callable[[], np.ndarray]
    shape: tuple[int, ...]
    part: Part
    te_s: float
    echo_number: int
    series: int
    scan: Hashable
    """Equal for frames that could belong together."""
    affine_mm: np.ndarray
    field_t: float | None
    tr_s: float | None
    flip_deg: float | None
    is_derived: bool = False
    half_turn: float | None = None
    """The pixel value of pi radians, where the header gives it."""
    header: Any = None

    @property
    def depth_mm(self) -> float:
        normal = np.cross(*self.affine_mm[:3, :2].T)
        return round(float(self.affine_mm[:3, 3] @ normal / np.linalg.norm(normal)), 2)


def part_of(words: Iterable[str]) -> Part | None:
    """The part that an image's type words name, or None for a map that the scanner computed."""
    upper = [str(word).upper().strip() for word in words]
    if _MAP_WORDS.intersection(upper):
        return None
    return next((_PART_OF_WORD[word] for word in upper if word in _PART_OF_WORD), "magnitude")


def assemble(frames: list[Frame], series: tuple[int, ...]) -> EchoImages:
    frames, parts = _one_scan(frames, series)
    # Some sequences write the first echo's time on every echo. Others omit the echo number.
    by_number = len({frame.te_s for frame in frames}) == 1
    echoes: dict[tuple[float, int], list[Frame]] = defaultdict(list)
    for frame in frames:
        echoes[round(frame.te_s, 7), frame.echo_number * by_number].append(frame)
    complete = [key for key in sorted(echoes) if {frame.part for frame in echoes[key]} == set(parts)]
    notes = [
        f"left out the images at {key[0] * 1e3:g} ms, which have only a {echoes[key][0].part} part"
        for key in sorted(echoes.keys() - complete)
    ]
    if not complete:
        raise InputError(f"no echo time has both its {' and '.join(parts)} images: export them again")

    depths = sorted({frame.depth_mm for key in complete for frame in echoes[key]})
    stacks = [[_stack(echoes[key], part, depths) for part in parts] for key in complete]
    slices = stacks[0][0]
    shape = (*slices[0].shape[:2], slices[0].shape[2] * len(depths))
    check_size((*shape, len(complete)), "the scan")
    images = np.empty((*shape, len(complete)), np.complex64, order="F")
    for echo, echo_stacks in enumerate(stacks):
        for stack, target in zip(
            echo_stacks, [images] if parts == ("complex",) else [images.real, images.imag], strict=True
        ):
            target[..., echo] = np.concatenate([frame.pixels() for frame in stack], axis=2)
    if "phase" in parts:
        notes.append(_from_polar(images, {frame.half_turn for frame in frames if frame.part == "phase"}))
    first = slices[0]
    return EchoImages(
        images,
        np.array([echoes[key][0].te_s for key in complete]),
        first.field_t,
        affine_mm=_stack_affine(slices),
        tr_s=first.tr_s,
        flip_deg=first.flip_deg,
        notes=tuple(notes),
        dicom_slices=tuple(frame.header for frame in slices if frame.header is not None),
    )


def _listed(frames: Iterable[Frame]) -> str:
    return ", ".join(map(str, sorted({frame.series for frame in frames})))


def _one_scan(frames: list[Frame], series: tuple[int, ...]) -> tuple[list[Frame], tuple[Part, ...]]:
    """The frames of the only complex scan, and the parts that make it complex."""
    if absent := set(series) - {frame.series for frame in frames}:
        raise InputError(f"there is no series {min(absent)}: choose among {_listed(frames)}")
    scans: dict[Hashable, list[Frame]] = defaultdict(list)
    for frame in frames:
        if not series or frame.series in series:
            scans[frame.scan].append(frame)
    found = []
    options: tuple[tuple[Part, ...], ...] = (("complex",), ("real", "imaginary"), ("magnitude", "phase"))
    for scan in scans.values():
        original = {frame.part for frame in scan if not frame.is_derived}
        if parts := next((parts for parts in options if set(parts) <= {frame.part for frame in scan}), None):
            found.append(([f for f in scan if f.part in parts and not (f.is_derived and f.part in original)], parts))
    found = [pair for pair in found if len({frame.te_s for frame in pair[0]}) > 2] or found
    if not found:
        present = " and ".join(sorted({frame.part for scan in scans.values() for frame in scan}))
        raise InputError(
            f"there are {present} images, but no magnitude with raw phase, nor real with imaginary, of one geometry: "
            "export both, and give the folder that holds them all"
        )
    if len(found) > 1:
        choices = "; ".join(f"{_listed(scan)} ({scan[0].origin.name})" for scan, _ in found)
        raise InputError(
            f"there are {len(found)} scans, in series {choices}: choose with --series, or give each a folder"
        )
    return found[0]


def _stack(frames: list[Frame], part: Part, depths_mm: list[float]) -> list[Frame]:
    """One part of one echo, with exactly one frame at each depth."""
    stack = sorted((frame for frame in frames if frame.part == part), key=lambda frame: frame.depth_mm)
    counts, name = Counter(frame.depth_mm for frame in stack), f"{part} image at {stack[0].te_s * 1e3:g} ms"
    for depth in depths_mm:
        if counts[depth] > 1:
            twins = ", ".join([frame.origin.name for frame in stack if frame.depth_mm == depth][:2])
            raise InputError(
                f"the {name} is repeated ({twins}), as with uncombined coils, dynamics or two scans: export one "
                f"combined scan, or choose among series {_listed(frames)} with --series"
            )
        if not counts[depth]:
            raise InputError(f"the {name} is missing for the slice at {depth:g} mm: export the whole scan again")
    return stack


def _stack_affine(slices: list[Frame]) -> np.ndarray:
    affine_mm, corners = slices[0].affine_mm.copy(), np.array([frame.affine_mm[:3, 3] for frame in slices])
    if len(slices) > 1:
        affine_mm[:3, 2] = (corners[-1] - corners[0]) / (len(slices) - 1)
        steps_mm = np.linalg.vector_norm(np.diff(corners, axis=0), axis=1)
        if np.ptp(steps_mm) > 0.1 * steps_mm.min():
            raise InputError(
                f"the slices are {steps_mm.min():.3g} to {steps_mm.max():.3g} mm apart, so some are missing or there "
                "are several stacks: give one whole stack at a time"
            )
    return affine_mm


def _from_polar(images: np.ndarray, half_turns: set[float | None]) -> str:
    """Turn magnitude + i phase into complex values, in place, and say which unit the phase was taken to have."""
    low, high = float(np.nanmin(images.imag)), float(np.nanmax(images.imag))
    if len(half_turns) == 1 and (half_turn := half_turns.pop()):
        unit = "by its header"
    else:
        unit = next(
            (
                name
                for name, (start, end) in _PHASE_RANGES.items()
                if start - 0.002 * end <= low and high <= 1.002 * end and (end < 7 or high - low > 0.9 * (end - start))
            ),
            "",
        )
        if not unit:
            raise InputError(
                f"the phase runs from {low:g} to {high:g}, which is no known unit: give raw phase in radians"
            )
        half_turn = np.ptp(_PHASE_RANGES[unit]) / 2
    for echo in np.moveaxis(images, -1, 0):
        magnitude, phase = echo.real.copy(order="K"), echo.imag * np.float32(np.pi / half_turn)
        echo.real, echo.imag = magnitude * np.cos(phase), magnitude * np.sin(phase)
    return f"phase values {low:.6g} to {high:.6g} were scaled with {half_turn:.6g} as pi ({unit})"
