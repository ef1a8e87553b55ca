"""Times the installed command, start-up included, and takes its peak memory."""

import os
import subprocess
import sys
from pathlib import Path

from tools.benchmarks.timing import Row

IMRD = str(Path(sys.executable).with_name("imrd"))
# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
_MEASURE = """
import resource, subprocess, sys, time
start_s = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_command(
    feature: str, size: str, folder: Path, arguments: list[str], repeats: int = 3, **variables: str
) -> Row:
    environment = os.environ | {"XDG_DATA_HOME": str(folder)} | variables
    command = [sys.executable, "-c", _MEASURE, IMRD, *arguments]
    runs = [subprocess.check_output(command, cwd=folder, env=environment).split() for _ in range(repeats)]
    seconds, peak_kb = min(tuple(map(float, run)) for run in runs)
    return Row(feature, size, seconds, peak_mb=peak_kb / 1e3)
