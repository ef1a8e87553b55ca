"""NIfTI files with JSON sidecars, as BIDS and dcm2niix lay them out."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import nibabel
import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.core.text import read_text
from imrd_device.core.units import GAMMA_HZ_PER_T
from imrd_device.waterfat.echo_images import check_size
from imrd_device.waterfat.readers import NIFTI_SUFFIXES, reading
from imrd_device.waterfat.readers.frames import Frame, part_of


class Sidecar(msgspec.Struct, rename="pascal"):
    echo_time: float | list[float] = 0.0
    echo_number: int = 0
    series_number: int = 0
    image_type: list[str] = []
    complex_image_component: str = ""
    units: str = ""
    imaging_frequency: float | None = None
    magnetic_field_strength: float | None = None
    repetition_time: float | None = None
    repetition_time_excitation: float | None = None
    flip_angle: float | None = None
    use_philips_float_not_display_scaling: int = 1
    philips_rescale_slope: float = 1.0
    philips_scale_slope: float = 1.0


def _words(file: Path) -> list[str]:
    return re.sub(r"(?i)\.(nii|nii\.gz|json)$", "", file.name).split("_")


def nifti_frames(files: list[Path]) -> Iterator[Frame]:
    """The echo images among `files`. Images with no echo time and the scanner's own maps are passed over."""
    sidecars = sorted((file for file in files if file.suffix.lower() == ".json"), key=lambda file: len(_words(file)))
    for file in (file for file in files if file.name.lower().endswith(NIFTI_SUFFIXES)):
        words = _words(file)
        merged: dict[str, Any] = {}
        is_bids = words[0].startswith("sub-")
        for path in sidecars:
            # In BIDS, a sidecar also serves the files whose names extend its own.
            inherited = is_bids and path.parent in file.parents and set(_words(path)) <= set(words)
            if inherited or (path.parent == file.parent and _words(path) == words):
                with reading(path):
                    merged |= msgspec.json.decode(read_text(path), type=dict)
        with reading(file):
            frames = list(_file_frames(file, words, is_bids, msgspec.convert(merged, Sidecar, strict=False)))
        yield from frames


def _file_frames(file: Path, words: list[str], is_bids: bool, sidecar: Sidecar) -> Iterator[Frame]:
    name_words = [word.removeprefix("part-") for word in words if word.startswith("part-")] or [
        word for word in words[1:][-1:] if len(word) > 1
    ]
    part = part_of([*name_words, sidecar.complex_image_component, *sidecar.image_type[2:], sidecar.units])
    te_s = np.ravel(sidecar.echo_time)
    if part is None or not te_s.any():
        return
    image = _load(file)
    if np.prod(image.shape[3:]) != len(te_s):
        raise InputError(f"{file} has shape {image.shape} but {len(te_s)} EchoTime: give one combined volume an echo")
    scale = 1.0
    if not sidecar.use_philips_float_not_display_scaling and part != "phase":
        scale = 1 / (sidecar.philips_rescale_slope * sidecar.philips_scale_slope)
    shape, tr_s = (*image.shape, 1)[:3], sidecar.repetition_time_excitation or sidecar.repetition_time
    entities = [word for word in words if is_bids and not word.startswith(("echo-", "part-"))]
    numbered = re.search(r"_(?:e|echo-)(\d+)", file.name)
    for index, te in enumerate(te_s):
        yield Frame(
            file,
            partial(_pixels, file, image, index, scale),
            shape,
            "complex" if image.get_data_dtype().kind == "c" else part,
            te_s=float(te),
            echo_number=index + (sidecar.echo_number or (int(numbered[1]) if numbered else 0)),
            series=sidecar.series_number,
            scan=(shape, *image.affine.round(2).ravel(), tr_s, *entities),
            affine_mm=image.affine,
            field_t=1e6 * (sidecar.imaging_frequency or 0) / GAMMA_HZ_PER_T or sidecar.magnetic_field_strength,
            tr_s=tr_s,
            flip_deg=sidecar.flip_angle,
            is_derived="DERIVED" in sidecar.image_type,
        )


def _load(file: Path) -> Any:
    image: Any = nibabel.load(file)
    check_size(image.shape, str(file))
    return image


def _pixels(file: Path, image: Any, index: int, scale: float) -> np.ndarray:
    with reading(file):
        return image.dataobj.reshape((*(*image.shape, 1)[:3], -1))[..., index] * np.float32(scale)


def read_aligned(file: Path, affine_mm: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """One volume and its affine. If it covers the voxels of `affine_mm` in another order, it is put in that order."""
    image = nibabel.squeeze_image(_load(file))
    if (
        affine_mm is not None
        and (image.header["sform_code"] or image.header["qform_code"])
        and not np.array_equal(image.affine, np.eye(4))
    ):
        order = nibabel.orientations.ornt_transform(*map(nibabel.io_orientation, (image.affine, affine_mm)))
        image = image.as_reoriented(order)
        if np.abs(image.affine - affine_mm).max() > 0.1:
            raise InputError(f"{file} lies on another grid than the scan: resample it to the scan's voxels")
    return np.atleast_3d(np.asarray(image.dataobj)), image.affine
