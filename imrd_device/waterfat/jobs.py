"""One input from its files to its result folder, in a form that a batch can send to a worker."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from imrd_device.waterfat.maps import LOW_CONFIDENCE
from imrd_device.waterfat.options import Options
from imrd_device.waterfat.outputs.folder import can_draw, earlier_result, write_maps
from imrd_device.waterfat.readers import ARRAY_SUFFIXES, read_scan, read_volume, visible_files
from imrd_device.waterfat.regions import RegionSummary, find_regions, summarise
from imrd_device.waterfat.separation import load_kernels, separate

_WARNED_DOUBTFUL_SHARE = 0.25


@dataclass(frozen=True)
class Job:
    source: Path
    folder: Path
    options: Options
    field_prior: Path | None = None
    mask: Path | None = None
    circles: tuple[str, ...] = ()
    overwrite: bool = False


class Summary(msgspec.Struct, frozen=True):
    input: str
    output: str
    method: str
    shape: tuple[int, ...]
    te_s: list[float]
    field_t: float | None
    precession: str
    seconds: float
    low_confidence_share: float
    regions: list[RegionSummary]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    options: dict[str, object]
    format_version: int = 1


def scan_paths(inputs: Sequence[Path]) -> list[Path]:
    """Each scan once. A folder of MAT or npz files stands for those files."""
    found = []
    for path in (path.expanduser().resolve() for path in inputs):
        files = visible_files(path, "*") if path.is_dir() else []
        found += [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES] or [path]
    return list(dict.fromkeys(found))


def result_folders(sources: Sequence[Path], out: Path) -> list[Path]:
    """A folder in `out` for each source, named with as much of its path as tells it from the others."""
    names = [re.sub(r"(?i)\.(mat|npz|json|(nii|dcm)(\.gz)?)$", "", source.name) for source in sources]
    for depth in range(1, 1 + max(len(source.parts) for source in sources)):
        counts = Counter(name.lower() for name in names)
        names = [
            "-".join(source.parts[1:][-depth:]) if counts[name.lower()] > 1 else name
            for source, name in zip(sources, names, strict=True)
        ]
    return [out / name for name in names]


def run_job(job: Job) -> Summary:
    import nibabel  # noqa: F401  The maps need this extra: say so before the separation, not after it.

    earlier_result(job.folder, job.overwrite)
    scan = read_scan(job.source, job.options)
    prior_hz = read_volume(job.field_prior, scan.affine_mm)[0] if job.field_prior else None
    regions = find_regions(scan.images.shape[:3], scan.affine_mm, job.mask, job.circles)
    load_kernels(job.options)
    start_s = time.perf_counter()
    maps = separate(scan, job.options, prior_hz)
    seconds = time.perf_counter() - start_s

    doubtful = np.mean(maps.confidence[maps.tissue] < LOW_CONFIDENCE) if maps.tissue.any() else 1.0
    doubt = f"a swap is not ruled out in {doubtful:.0%} of the tissue: look at the confidence map"
    summary = Summary(
        str(job.source),
        str(job.folder),
        job.options.method,
        maps.pdff.shape,
        maps.te_s.round(8).tolist(),
        job.options.field_t or scan.field_t,
        maps.precession,
        seconds,
        round(float(doubtful), 4),
        summarise(maps, regions),
        maps.notes + (() if can_draw() else ("no picture was drawn: that needs the 'plot' extra",)),
        maps.warnings + ((doubt,) if doubtful > _WARNED_DOUBTFUL_SHARE else ()),
        msgspec.to_builtins(job.options, enc_hook=str),
    )
    write_maps(maps, scan, job.folder, regions=summary.regions, summary=summary, overwrite=job.overwrite)
    return summary
