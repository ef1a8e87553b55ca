"""The entry point. Subcommands are imported only when they run, which keeps start-up quick."""

import io
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from imrd_device.core.errors import ImrdError, InputError
from imrd_device.core.extras import missing_extra_message

if TYPE_CHECKING:
    from cyclopts import App

INTERRUPTED = 130
COMMANDS = {
    "scan": "Compile, acquire, decide and record.",
    "analyze": "Decide again from records or signal files.",
    "records": "List past records with their results.",
    "plot": "Draw a protocol, words, a record, a calibration or trends.",
    "export": "Write a protocol as Pulseq, or a record as ISMRMRD, MAT or npz.",
    "doctor": "Check the install, profile and connection, without RF.",
    "selftest": "Run the conformance suite against a console.",
    "calibrate": "Measure frequency, flip angle, shims, dead time, noise and gain.",
    "serve": "Offer a console on a link.",
    "keys": "Make the CURVE keys that secure a ZeroMQ link.",
    "compile": "Turn a protocol, Pulseq file or event list into console words.",
    "trace": "Show what the console's outputs would do.",
    "simulate": "Compute the noise-free signal of a list of spins.",
    "optimize": "Design a schedule for a scanner and its tissues.",
    "train": "Train a model for a protocol.",
    "study": "Measure accuracy on simulated cohorts, and write a report.",
    "waterfat": "Separate water and fat in multi-echo images.",
    "waterfat-compare": "Compare two water-fat results.",
    "waterfat-train": "Train MDWF-Net.",
}


def _app(chosen: list[str]) -> "App":
    from importlib.metadata import version

    from cyclopts import App, Parameter

    app = App(
        name="imrd",
        help="Imageless MR decisions on a low-field scanner. For research, not diagnosis.",
        version=lambda: version("imrd-device"),
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        # A summary spares the list of commands from importing this one, but would hide its own longer help.
        shown: dict[str, Any] = {} if name in chosen else {"help": summary}
        app.command(f"imrd_device.cli.{name.replace('-', '_')}:command", name=name, sort_key=order, **shown)
    app.register_install_completion_command()
    return app


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    from cyclopts import CycloptsError

    try:
        return _app(arguments[:1])(arguments, exit_on_error=False) or 0
    except CycloptsError:
        return InputError.exit_status
    except ImrdError as error:
        message, status = str(error), error.exit_status
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        status = InputError.exit_status
    except ModuleNotFoundError as error:
        if (remedy := missing_extra_message(error)) is None:
            raise
        message, status = remedy, InputError.exit_status
    print(f"imrd: error: {message}", file=sys.stderr)
    return status


def main() -> None:
    # SIGTERM unwinds like Ctrl-C, so that every stop sequence and clean-up runs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Libraries are imported inside `run`, so that Ctrl-C while they load is caught here too.
    try:
        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        print("imrd: interrupted", file=sys.stderr)
        sys.exit(INTERRUPTED)
