"""Long tests of the scan path: `python -m tools.stress_scans {soak,kill,fuzz}`. Unix only."""

import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from cyclopts import App

import imrd_device as imrd
from imrd_device.record.frames import SIGNATURE, Tag, pack, unpack
from imrd_device.record.reader import read_summary

app = App()
COMMAND = [sys.executable, "-c", "from imrd_device.cli.main import main; main()"]


@app.command
def soak(n_scans: int = 10_000, protocol: str = "gradientless", console: str = "sim://?lesion_ml=1.0") -> None:
    """Scan and record in a row, and show that memory, open files and speed stay level."""
    decisions: Counter[str | None] = Counter()
    latencies_s = []
    with imrd.Session(protocol, console=console) as session:
        start_s = time.perf_counter()
        for number in range(1, n_scans + 1):
            result = session.scan("soak.imrd")
            assert read_summary(Path("soak.imrd")).ending.status == "complete"
            Path("soak.imrd").unlink()
            decisions[result.decision] += 1
            latencies_s.append(result.latency_s or 0.0)
            if number % max(n_scans // 10, 1) == 0:
                peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
                n_open = len(list(Path("/dev/fd").iterdir()))
                print(
                    f"{number} scans, {time.perf_counter() - start_s:.0f} s, peak {peak_mb:.0f} MB, {n_open} files open"
                )
    print(dict(decisions), "latency in ms at 50, 99 and 100 %:", np.percentile(latencies_s, [50, 99, 100]) * 1e3)


@app.command
def kill(n_scans: int = 30, seed: int = 0) -> None:
    """Signal real-time scans at random moments, and check that each record opens with a true start of the signal."""
    rng, path = random.Random(seed), Path("killed.imrd")
    imrd.scan("gradientless", console="sim://", out="whole.imrd")
    whole = imrd.read_record("whole.imrd")
    outcomes: Counter[tuple[str, str]] = Counter()
    for _ in range(n_scans):
        number = rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
        arguments = ["scan", "--protocol", "gradientless", "--console", "sim://?realtime=1", "--out", str(path)]
        with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            while process.poll() is None and not path.exists():
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 3.3))
            process.send_signal(number)
            assert b"Traceback" not in process.communicate(timeout=10)[1]
        record = imrd.read_record(path)
        assert np.array_equal(record.signal, whole.signal[: len(record.signal)])
        n_received = np.sum(whole.readouts["first_raw"] + whole.readouts["n_raw"] <= len(record.counts))
        assert len(record.completed_readouts) >= n_received
        outcomes[number.name, record.ending.status] += 1
        path.unlink()
    print(dict(outcomes))


@app.command
def fuzz(n_files: int = 5000, seed: int = 0) -> None:
    """Damage a record, half the time with its CRCs mended. Each must give a result or an InputError, in time."""
    rng, path = random.Random(seed), Path("fuzzed.imrd")
    truth = imrd.scan("gradientless", out=path)
    data, analyzer = path.read_bytes(), imrd.Analyzer()
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
    outcomes: Counter[str | None] = Counter()
    for _ in range(n_files):
        mended = rng.random() < 0.5
        path.write_bytes(_with_wrong_frame(data, rng) if mended else _mutated(data, rng))
        signal.alarm(10)
        try:
            read_summary(path)
            imrd.export_record(imrd.read_record(path), "fuzzed.npz", raw=True)
            [result] = analyzer.analyze(path)
            assert mended or result.volume_ml == truth.volume_ml
            outcomes[result.decision] += 1
        except imrd.InputError:
            outcomes["refused"] += 1
    signal.alarm(0)
    print(dict(outcomes))


def _with_wrong_frame(data: bytes, rng: random.Random) -> bytes:
    frames = [(Tag(tag), bytes(payload)) for tag, payload in unpack(data)]
    index = rng.choice([0, 2, -1, rng.randrange(len(frames))])
    frames[index] = (frames[index][0], _mutated(frames[index][1], rng))
    return SIGNATURE + pack(SIGNATURE, *frames)


def _mutated(data: bytes, rng: random.Random) -> bytes:
    start = rng.randrange(len(data))
    junk = rng.choice([b"", b"9", b"-", b"e99", b"null", b"\xff" * 4, b"[" * 5000, rng.randbytes(rng.randint(1, 8))])
    return data[:start] + junk + data[start + rng.choice([0, 1, len(junk), len(data)]) :]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        os.chdir(folder)
        app()
