"""Reads scans and single volumes. Each format's library is imported only for its own files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from imrd_device.core.errors import ImrdError, InputError
from imrd_device.waterfat.echo_images import EchoImages
from imrd_device.waterfat.options import DEFAULTS, Options

ARRAY_SUFFIXES = (".mat", ".npz")
NIFTI_SUFFIXES = (".nii", ".nii.gz")


def read_scan(source: Path | str, options: Options = DEFAULTS) -> EchoImages:
    """A MAT or npz file, a DICOM folder or multi-frame file, or NIfTI files with JSON (the folder, or any one)."""
    path = Path(source).expanduser()
    with reading(path):
        if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
            from imrd_device.waterfat.readers.arrays import read_arrays

            return read_arrays(path, options.variable)
        from imrd_device.waterfat.readers.dicom import dicom_frames
        from imrd_device.waterfat.readers.frames import assemble
        from imrd_device.waterfat.readers.nifti import nifti_frames

        files = visible_files(path) if path.is_dir() else [path]
        if frames := list(dicom_frames(files)):
            return assemble(frames, options.series)
        if path.name.lower().endswith((*NIFTI_SUFFIXES, ".json")):
            files = visible_files(path.parent, "*")
        if frames := list(nifti_frames(files)):
            named = [frame for frame in frames if path.name.split(".")[0] == frame.origin.name.split(".")[0]]
            return assemble([frame for frame in frames if not named or frame.scan == named[0].scan], options.series)
    raise InputError(
        f"{path} holds no scan: give a MAT or npz file, DICOM images, or NIfTI files with their JSON files"
    )


def read_volume(path: Path, affine_mm: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
    """A NIfTI or npy volume (x, y, z) and its affine. A NIfTI is turned to the voxel order of `affine_mm`."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            return np.atleast_3d(np.load(path)), None
        from imrd_device.waterfat.readers.nifti import read_aligned

        return read_aligned(path, affine_mm)


def visible_files(folder: Path, pattern: str = "**/*") -> list[Path]:
    return sorted(file for file in folder.glob(pattern) if file.is_file() and not file.name.startswith("."))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a library's complaint about a damaged file, whatever its type, into an InputError."""
    if not path.exists():
        raise InputError(f"{path} does not exist: check the name")
    try:
        yield
    except (ImrdError, ModuleNotFoundError):
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read ({type(error).__name__}: {error}): export or copy it again") from error
