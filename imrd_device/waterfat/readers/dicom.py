"""Classic and enhanced DICOM from Siemens, Philips and GE, frame by frame."""

import gzip
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.errors import InvalidDicomError
from pydicom.pixels import pixel_array
from pydicom.tag import Tag

from imrd_device.core.errors import InputError
from imrd_device.core.units import GAMMA_HZ_PER_T, MS_PER_S
from imrd_device.waterfat.echo_images import check_size
from imrd_device.waterfat.readers import reading
from imrd_device.waterfat.readers.frames import Frame, Part, part_of

_GE_PART, _PHILIPS_SCALE_SLOPE = Tag(0x0043102F), Tag(0x2005100E)
_GE_PARTS: dict[int, Part] = {0: "magnitude", 1: "phase", 2: "real", 3: "imaginary"}
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def dicom_frames(files: list[Path]) -> Iterator[Frame]:
    """The echo images among `files`. Other files, second copies and the scanner's own maps are passed over."""
    seen = set()
    for file in files:
        with reading(file), warnings.catch_warnings(action="ignore"):
            with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
                try:
                    dataset = dcmread(stream)
                except InvalidDicomError:
                    continue
            identity = (
                dataset.get("SOPInstanceUID"),
                hash(dataset.get("PixelData")),
                str(dataset.get("EchoTime")),
                str(dataset.get("ImagePositionPatient")),
                str(dataset.get("ImageType")),
            )
            if "Rows" not in dataset or identity in seen:
                continue
            seen.add(identity)
            headers = list(_frame_headers(dataset))
            check_size((len(headers), dataset.Rows, dataset.Columns), str(file))
            frames = [_frame(file, dataset, header, index) for index, header in enumerate(headers)]
        yield from filter(None, frames)


def _frame_headers(dataset: Dataset) -> Iterator[Dataset]:
    """For each frame, its elements side by side, as a classic image has them."""
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        yield dataset
        return
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    for own in dataset.PerFrameFunctionalGroupsSequence:
        header = Dataset()
        header.update(dataset)
        # Private groups come first, so that the standard ones prevail.
        for group in sorted((group for groups in (*shared, own) for group in groups), key=lambda g: not g.is_private):
            if group.VR == "SQ" and group.value:
                header.update(group.value[0])
        yield header


def _number(header: Dataset, *keywords: str) -> float | None:
    values = (header.get(keyword) for keyword in keywords)
    return next((float(np.ravel(value)[0]) for value in values if value not in (None, "")), None)


def _private(header: Dataset, tag: Any, manufacturer: str, dtype: str) -> float | None:
    """A private number, which arrives as bytes when the file does not give its type."""
    if tag not in header or manufacturer not in str(header.get("Manufacturer", "")).upper():
        return None
    value = header[tag].value
    return float(np.frombuffer(value, dtype)[0] if isinstance(value, bytes) else np.ravel(value)[0])


def _frame(file: Path, dataset: Dataset, header: Dataset, index: int) -> Frame | None:
    words = list(np.ravel(header.get("FrameType") or header.get("ImageType") or ""))
    part = part_of([header.get("ComplexImageComponent", ""), *words[2:], header.get("RescaleType") or ""])
    te_ms = _number(header, "EffectiveEchoTime", "EchoTime")
    if part is None or not te_ms or "ImageOrientationPatient" not in header:
        return None
    if (ge_part := _private(header, _GE_PART, "GE", "<i2")) is not None:
        part = _GE_PARTS.get(int(ge_part), part)
    if "MOSAIC" in words and part != "magnitude":
        raise InputError(f"{file} is a mosaic: convert the scan with dcm2niix, and give the NIfTI folder")

    slope, intercept = _number(header, "RescaleSlope") or 1.0, _number(header, "RescaleIntercept") or 0.0
    half_turn = None
    if part == "phase" and intercept < 0:
        half_turn = -intercept
    elif part == "phase" and header.get("BitsStored") == 12 and "SIEMENS" in str(header.get("Manufacturer")).upper():
        half_turn = 2048 * slope
    elif part != "phase" and (scale := _private(header, _PHILIPS_SCALE_SLOPE, "PHILIPS", "<f4")):
        slope, intercept = 1 / scale, intercept / (slope * scale)

    shape, orientation = (int(header.Columns), int(header.Rows), 1), np.array(header.ImageOrientationPatient, float)
    row_mm, column_mm = map(float, header.PixelSpacing)
    slice_mm = _number(header, "SpacingBetweenSlices", "SliceThickness") or 1.0
    affine_mm = np.eye(4)
    axes = (
        orientation[:3] * column_mm,
        orientation[3:] * row_mm,
        np.cross(orientation[:3], orientation[3:]) * slice_mm,
    )
    affine_mm[:3] = np.transpose([*axes, np.array(header.ImagePositionPatient, float)])
    frequency_mhz, tr_ms = (
        _number(header, "ImagingFrequency", "TransmitterFrequency"),
        _number(header, "RepetitionTime"),
    )
    return Frame(
        file,
        partial(_pixels, file, dataset, index, slope, intercept),
        shape,
        part,
        te_s=te_ms / MS_PER_S,
        echo_number=int(_number(header, "EchoNumbers") or 0),
        series=int(_number(header, "SeriesNumber") or 0),
        scan=(header.get("StudyInstanceUID"), shape, *orientation.round(3), round(row_mm, 3), tr_ms),
        affine_mm=_LPS_TO_RAS @ affine_mm,
        field_t=frequency_mhz * 1e6 / GAMMA_HZ_PER_T if frequency_mhz else _number(header, "MagneticFieldStrength"),
        tr_s=tr_ms and tr_ms / MS_PER_S,
        flip_deg=_number(header, "FlipAngle"),
        is_derived=words[0] == "DERIVED",
        half_turn=half_turn,
        header=header,
    )


def _pixels(file: Path, dataset: Dataset, index: int, slope: float, intercept: float) -> np.ndarray:
    with reading(file):
        stored = pixel_array(dataset, index=index)
    return (stored * np.float32(slope) + np.float32(intercept)).T[..., None]
