"""Lists records with their results."""

import csv
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import TextIO

import msgspec

from imrd_device.core.errors import InputError
from imrd_device.record.content import Status, Summary
from imrd_device.record.folder import with_folders_expanded
from imrd_device.record.reader import read_summary
from imrd_device.record.wording import one_line, unicode_name


class Entry(msgspec.Struct, frozen=True):
    started: datetime
    subject: str
    protocol: str
    scanner: str
    console: str
    status: Status
    decision: str | None
    volume_ml: float | None
    interval_ml: tuple[float, float] | None
    reasons: tuple[str, ...]
    note: str
    file: str


def summaries_by_date(
    paths: Iterable[Path], subject: str | None, skip: Callable[[InputError], None]
) -> list[tuple[Path, Summary]]:
    """The records in these files and folders, of one subject or all. `skip` hears of each unreadable one."""
    found = []
    for path in with_folders_expanded(paths):
        try:
            summary = read_summary(path)
        except InputError as error:
            skip(error)
            continue
        if subject is None or summary.header.subject.casefold() == subject.strip().casefold():
            found.append((path, summary))
    return sorted(found, key=lambda pair: pair[1].header.started)


def entry(path: Path, summary: Summary) -> Entry:
    header, decision = summary.header, summary.ending.decision
    return Entry(
        started=header.started.astimezone(),
        subject=header.subject,
        protocol=header.sequence,
        scanner=header.scanner.name,
        console=header.console,
        status=summary.ending.status,
        decision=decision.decision if decision else None,
        volume_ml=decision.volume_ml if decision else None,
        interval_ml=decision.interval_ml if decision else None,
        reasons=decision.reasons if decision else summary.ending.faults,
        note=header.note,
        file=unicode_name(path),
    )


def write_csv(entries: Iterable[Entry], file: TextIO) -> None:
    columns = [name for name in Entry.__struct_fields__ if name != "interval_ml"]
    after_volume = columns.index("volume_ml") + 1
    columns[after_volume:after_volume] = ["low_ml", "high_ml"]
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    for row in map(msgspec.to_builtins, entries):
        row["low_ml"], row["high_ml"] = row.pop("interval_ml") or (None, None)
        row["reasons"] = " | ".join(row["reasons"])
        writer.writerow({name: _inert(value) for name, value in row.items()})


def _inert(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def write_table(entries: Iterable[Entry], file: TextIO) -> None:
    rows = [("Started", "Subject", "Protocol", "Scanner", "Console", "Result", "mL", "File", "Note")]
    for item in entries:
        outcome = item.decision or ("recorded" if item.status == "complete" else item.status)
        volume = "" if item.volume_ml is None else f"{item.volume_ml:.2f}"
        when = f"{item.started:%Y-%m-%d %H:%M}"
        rows.append(
            (
                when,
                item.subject,
                item.protocol,
                item.scanner,
                item.console,
                outcome,
                volume,
                Path(item.file).name,
                item.note[:60],
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(one_line("  ".join(map(str.ljust, row, widths)).rstrip()), file=file)
