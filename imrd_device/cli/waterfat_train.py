from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from imrd_device.cli.options import new_file
from imrd_device.cli.output import progress_bar
from imrd_device.waterfat.jobs import scan_paths
from imrd_device.waterfat.options import DEFAULTS, Options


def command(
    *scans: Path,
    out: Annotated[Path, Parameter(alias="-o")],
    architecture: Literal["mdwf", "unet"] = "mdwf",
    width: Annotated[int, Parameter(validator=Number(gte=1, lte=128))] = 8,
    steps: Annotated[int, Parameter(validator=Number(gte=1))] = 6000,
    abdomens: Annotated[int, Parameter(validator=Number(gte=1, lte=20_000))] = 500,
    seed: Annotated[int, Parameter(validator=Number(gte=0, lt=2**63))] = 0,
    overwrite: bool = False,
    options: Annotated[Options, Parameter(name="*", group="Labelling", consume_multiple=True)] = DEFAULTS,
) -> None:
    """Train MDWF-Net to separate three echoes, for imrd waterfat --method mdwf --model FILE.

    Example: imrd waterfat-train scans/* -o site.onnx

    Parameters
    ----------
    scans
        Scans of one protocol, usually with six echoes. Without any, simulated abdomens are used.
    out
        The ONNX file to write.
    architecture
        Three decoders with attention, or the single-decoder U-Net.
    width
        Channels of the first level. The paper has 72.
    steps
        Training steps. The defaults take about six minutes on one core.
    abdomens
        How many slices to simulate, at --te-ms and --field-t or else the paper's protocol.
    seed
        Of the simulation, the first weights and the order of examples.
    overwrite
        Replace an earlier network.
    """
    from imrd_device.waterfat.mdwf.examples import labelled_examples, simulated_examples
    from imrd_device.waterfat.mdwf.training import export_network, fit_network

    out = new_file(out, ".onnx", overwrite)
    with progress_bar() as progress:
        if scans:
            examples, card = labelled_examples(scan_paths(scans), options, progress)
        else:
            examples, card = simulated_examples(abdomens, options, seed, progress)
        network = fit_network(examples, width, architecture == "mdwf", steps, seed, progress)
        progress("exporting", 0.0)
        export_network(network, card, out)
    print(f"{out}: trained on {card.trained_on}")
