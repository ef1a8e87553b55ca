"""What commands print: results to stdout, progress and messages to stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from imrd_device.core.progress import Progress


def print_json(value: object) -> None:
    """One JSON object on one line."""
    print(msgspec.json.encode(value).decode(), flush=True)


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A live bar on a terminal; elsewhere, one line as each stage starts."""
    import rich.console
    import rich.progress

    stderr = rich.console.Console(stderr=True)
    stages: set[str] = set()
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        *rich.progress.Progress.get_default_columns()[1:],
    )
    with rich.progress.Progress(
        *columns, console=stderr, transient=True, redirect_stdout=sys.stdout.isatty(), disable=not stderr.is_terminal
    ) as bar:
        task = bar.add_task("", total=1.0)

        def report(stage: str, fraction: float) -> None:
            if not stderr.is_terminal and stage not in stages:
                stages.add(stage)
                tell(f"{stage} ...")
            bar.update(task, description=stage, completed=fraction)

        yield report
