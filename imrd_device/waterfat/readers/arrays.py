"""MAT (v5 and v7.3) and npz files: the ISMRM toolbox's struct, or loose variables."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.core.units import GAMMA_HZ_PER_T, MS_PER_S
from imrd_device.waterfat.echo_images import MAX_SAMPLES, EchoImages, Precession, check_size

_STRUCTS = ("imdataparams", "imdataall")
_LONGEST_TE_S = 0.5


def read_arrays(path: Path, variable: str | None) -> EchoImages:
    found = _npz_variables(path) if path.suffix.lower() == ".npz" else _mat_variables(path)
    structs = [name for name, value in found.items() if isinstance(value, dict)]
    wanted = [name for name in structs if name == variable] or [name for name in structs if _plain(name) in _STRUCTS]
    if len(wanted or structs) == 1:
        found |= found.pop((wanted or structs)[0])
    values = {_plain(name): value for name, value in found.items() if not isinstance(value, dict)}

    def first(*names: str) -> Any:
        return next((values[name] for name in names if name in values and values[name].size), None)

    def number(*names: str) -> float | None:
        return None if (value := first(*names)) is None else float(value.ravel()[0])

    complex_arrays = [name for name, value in values.items() if np.iscomplexobj(value) and value.ndim >= 3]
    names = (
        [_plain(variable)]
        if variable and variable not in wanted
        else ["images", "data", *complex_arrays[:1] * (len(complex_arrays) == 1)]
    )
    if (images := first(*names)) is None:
        raise InputError(f"{path} has no '{variable or 'images'}': name one of {', '.join(found)} with --variable")

    notes, te_s = [], first("te", "tes", "echotime", "echotimes")
    if te_s is None and "tems" in values:
        te_s = values["tems"] / MS_PER_S
    elif te_s is not None and np.abs(te_s).max() >= _LONGEST_TE_S:
        te_s = te_s / MS_PER_S
        notes.append("the echo times are too long for seconds, and were read as milliseconds")
    larmor_hz = number("larmorhz") or 1e6 * (number("imagingfrequency") or 0)
    clockwise = number("precessionisclockwise")
    precession: Precession | None = None if clockwise is None else "as-stored" if clockwise > 0 else "conjugate"
    # A TR is a little longer than the last echo time, which settles its unit.
    tr, longest_s = number("tr", "trs"), 0.0 if te_s is None else float(np.max(te_s))
    affine_mm, voxel_mm = first("affine", "affinemm"), first("voxelsize", "voxelsizemm")
    if affine_mm is None and voxel_mm is not None and voxel_mm.size == 3:
        affine_mm = np.diag([*voxel_mm.ravel() * (1e3 if voxel_mm.max() < 0.05 else 1), 1.0])
    if affine_mm is not None and (affine_mm.shape != (4, 4) or not 0 < abs(np.linalg.det(affine_mm)) < np.inf):
        raise InputError(f"{path}: the affine or voxel size does not describe a volume; correct or remove it")
    return EchoImages(
        images.astype(np.complex64, copy=False) if np.iscomplexobj(images) else images,
        None if te_s is None else np.asarray(te_s, float).ravel(),
        larmor_hz / GAMMA_HZ_PER_T or number("fieldstrength", "tesla", "fieldt", "b0"),
        precession,
        affine_mm,
        tr_s=tr and (tr / MS_PER_S if tr / MS_PER_S > longest_s else tr),
        flip_deg=number("fa", "flipangle", "flipdeg"),
        notes=tuple(notes),
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _npz_variables(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 16 * MAX_SAMPLES:
            raise InputError(f"{path} unpacks to more than {16 * MAX_SAMPLES >> 30} GiB: split it by slices")
    with np.load(path) as archive:
        return dict(archive)


def _mat_variables(path: Path) -> dict[str, Any]:
    """Arrays, and structs as dictionaries. Nothing is squeezed, or one slice could not be told from one coil."""
    with path.open("rb") as file:
        is_hdf5 = b"\x89HDF" in (start := file.read(516))[:4] + start[512:]
    if is_hdf5:
        import h5py

        with h5py.File(path, "r") as file:
            return _hdf5_group(file, levels=1)
    from scipy.io import loadmat

    return {
        name: {field: value[field].flat[0] for field in value.dtype.names} if value.dtype.names else value
        for name, value in loadmat(path).items()
        if isinstance(value, np.ndarray) and value.size
    }


def _hdf5_group(group: Any, levels: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, item in group.items():
        if hasattr(item, "dtype"):
            check_size(item.shape, name)
            is_complex = item.dtype.names == ("real", "imag")
            # MATLAB stores the axes in reverse.
            pair = np.dtype([("real", np.float32), ("imag", np.float32)])
            found[name] = (item.astype(pair)[...].view(np.complex64) if is_complex else item[...]).T
        elif levels and not name.startswith("#"):
            found[name] = _hdf5_group(item, levels - 1)
    return found
