from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from imrd_device.cli.output import print_json, progress_bar, tell
from imrd_device.core.batch import run_batch
from imrd_device.core.compiling import reporting_compiles
from imrd_device.core.errors import ImrdError, InputError
from imrd_device.waterfat.jobs import Job, Summary, result_folders, run_job, scan_paths
from imrd_device.waterfat.options import DEFAULTS, Options


def command(
    inputs: list[Path],
    /,
    *,
    out: Annotated[Path, Parameter(alias="-o")],
    overwrite: bool = False,
    mask: Path | None = None,
    circle: tuple[str, ...] = (),
    field_prior: Path | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    json: bool = False,
    options: Annotated[Options, Parameter(name="*", group="Separation", consume_multiple=True)] = DEFAULTS,
) -> int:
    """Separate water and fat in complex multi-echo images: water, fat, PDFF, R2*, field and confidence maps.

    Example: imrd waterfat liver-dicom -o liver --circle 80,96,4,6

    Parameters
    ----------
    inputs
        MAT or npz files, DICOM folders or files, or folders of NIfTI with JSON.
    out
        The folder for the maps. Several inputs get a folder each inside it.
    overwrite
        Replace an earlier result.
    mask
        A NIfTI or npy label image, for each label's mean and SD.
    circle
        x,y,slice,radius in voxels from 0, for its mean and SD. May be repeated.
    field_prior
        A NIfTI or npy field map in Hz, to stay near.
    scheduler
        The address of a Dask scheduler, whose workers see the same files.
    workers
        Local processes for several inputs. The default is one a core.
    json
        Print one JSON object for each input.
    """
    sources, out = scan_paths(inputs), out.expanduser().resolve()
    folders = [out] if len(inputs) == len(sources) == 1 else result_folders(sources, out)
    options = replace(options, model=options.model and options.model.resolve())
    field_prior, mask = field_prior and field_prior.resolve(), mask and mask.resolve()
    jobs = [Job(*pair, options, field_prior, mask, circle, overwrite) for pair in zip(sources, folders, strict=True)]
    status = 0
    with progress_bar() as progress, reporting_compiles(progress):
        for job, result in run_batch(
            run_job, jobs, scheduler=scheduler, workers=workers, progress=progress, stage="Separating"
        ):
            if isinstance(result, Summary):
                _report(result, json)
                continue
            if isinstance(result, ModuleNotFoundError):
                raise result
            message = str(result) if isinstance(result, ImrdError | OSError) else repr(result)
            tell(f"imrd: error: {message if str(job.source) in message else f'{job.source}: {message}'}")
            if json:
                print_json({"input": str(job.source), "error": message})
            status = InputError.exit_status
    return status


def _report(summary: Summary, json: bool) -> None:
    for kind, messages in (("note", summary.notes), ("warning", summary.warnings)):
        for message in messages:
            tell(f"{Path(summary.input).name}: {kind}: {message}")
    if json:
        print_json(summary)
        return
    size = " x ".join(map(str, summary.shape))
    print(f"{summary.output}: {size} voxels, {len(summary.te_s)} echoes, separated in {summary.seconds:.2f} s")
    for region in summary.regions:
        doubt = f", {region.low_confidence_share:.0%} of it may be swapped" if region.low_confidence_share else ""
        print(
            f"  {region.region}: PDFF {region.pdff_mean:.1f} % (SD {region.pdff_sd:.1f}), "
            f"R2* {region.r2star_mean:.0f} /s (SD {region.r2star_sd:.0f}), {region.n_voxels} voxels{doubt}"
        )
