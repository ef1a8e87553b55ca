import sys
from pathlib import Path

from imrd_device.cli.output import print_json, tell
from imrd_device.core.errors import InputError


def command(*paths: Path, subject: str | None = None, csv: bool = False, json: bool = False) -> int:
    """List past records with their results, oldest first.

    Example: imrd records --subject P017 --csv > results.csv

    Parameters
    ----------
    paths
        Records, or folders of them. By default, the folder where imrd scan saves.
    subject
        List only this subject's.
    csv
        Print a CSV table, with every column.
    json
        Print one JSON object a record.
    """
    from imrd_device.core.config import records_folder
    from imrd_device.record.listing import entry, summaries_by_date, write_csv, write_table

    if not paths:
        tell(f"Records in {records_folder()}")
    errors: list[InputError] = []
    places = paths or filter(Path.exists, [records_folder()])
    entries = [entry(path, summary) for path, summary in summaries_by_date(places, subject, errors.append)]
    if json:
        for listed in entries:
            print_json(listed)
    else:
        (write_csv if csv else write_table)(entries, sys.stdout)
    for error in errors:
        tell(f"imrd: error: {error}")
    return InputError.exit_status if errors else 0
