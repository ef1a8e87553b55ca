import csv
import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from imrd_device import read_record, scan

COMMAND = [sys.executable, "-c", "from imrd_device.cli.main import main; main()"]
PAPER = ["scan", "--protocol", "gradientless"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def objects(out):
    return [json.loads(line) for line in out.splitlines()]


def test_a_scan_prints_a_result_for_people(imrd):
    status, out, _ = imrd(*PAPER)
    assert status == 0
    assert out.startswith("Lesion found: ")
    assert "Research use only" in out


def test_a_report_and_pictures_are_written(imrd, tmp_path):
    assert imrd(*PAPER, "--out", "a.imrd", "--report", "a.html")[0] == 0
    assert "Lesion found" in (tmp_path / "a.html").read_text("utf-8")
    assert imrd("plot", "a.imrd", "-o", "a.svg")[0] == 0
    assert "<svg" in (tmp_path / "a.svg").read_text("utf-8")


def test_repeats_are_numbered_and_averaged(imrd):
    status, out, _ = imrd(*PAPER, "--repeat", 2, "--average", "--out", "é dir/a.imrd", "--json")
    assert status == 0
    assert [(each["file"], each["n_averaged"]) for each in objects(out)] == [
        ("é dir/a-1.imrd", 1),
        ("é dir/a-2.imrd", 1),
        (None, 2),
    ]
    assert objects(imrd("analyze", "é dir", "--average", "--json")[1]) == objects(out)[-1:]


def test_a_name_that_is_not_utf8_still_gives_json(imrd):
    assert objects(imrd(*PAPER, "--out", os.fsdecode(b"caf\xe9.imrd"), "--json")[1])[0]["file"] == "caf\ufffd.imrd"
    assert objects(imrd("records", ".", "--json")[1])[0]["file"] == "caf\ufffd.imrd"


def test_exit_statuses(imrd, tmp_path):
    status, out, _ = imrd(*PAPER, "--console", "sim://?phantom=empty", "--json", "--out", "empty.imrd")
    [result] = objects(out)
    assert (status, result["decision"], result["volume_ml"], result["interval_ml"]) == (3, "invalid", None, None)
    assert imrd(*PAPER, "--console", "sim://?fault=overflow")[0] == 1
    assert imrd(*PAPER, "--out", "good.imrd")[0] == 0
    assert imrd("analyze", "empty.imrd", "good.imrd")[0] == 3
    (tmp_path / "cut.imrd").write_bytes((tmp_path / "good.imrd").read_bytes()[:-5])
    status, out, err = imrd("analyze", "cut.imrd", "absent.npz", "good.imrd", "--json")
    assert (status, [each["file"] for each in objects(out)]) == (2, ["good.imrd"])
    assert "truncated" in err
    assert "absent.npz" in err


def test_records_are_listed_with_text_kept_inert(imrd):
    result = scan("gradientless", subject="P1", note='=HYPERLINK("x"),\nmore')
    scan("gradientless", console="sim://", subject="P2")
    assert [line.split()[6] for line in imrd("records")[1].splitlines()[1:]] == ["lesion", "no-lesion"]
    [row] = csv.DictReader(io.StringIO(imrd("records", "--csv", "--subject", "p1")[1]))
    assert (float(row["volume_ml"]), float(row["high_ml"])) == (result.volume_ml, result.interval_ml[1])
    assert row["note"] == '\'=HYPERLINK("x"),\nmore'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*PAPER, "--report", "a.imrd"], ".html"),
        ([*PAPER, "--average"], "--repeat"),
        (["analyze", "a.npz", "--protocol", "a.seq"], "Pulseq file"),
        (["analyze"], "nothing to analyze"),
        (["export", "gradientless", "a.h5"], ".seq"),
        (["export", "gradientless", "a.txt"], ".npz"),
        (["plot", "gradientless", "-o", "a.doc"], ".png"),
        (["export", "a.imrd", "a.seq"], "is a record"),
        (["plot", "-o", "a.png"], "no records"),
        (["records", "absent"], "no such file"),
    ],
)
def test_bad_usage_names_the_remedy(imrd, arguments, message):
    status, _, err = imrd(*arguments)
    assert status == 2
    assert message in err


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, "interrupted"), (signal.SIGKILL, "truncated")])
def test_a_stopped_scan_keeps_its_completed_readouts(tmp_path, number, status):
    whole, path = read_record(scan("gradientless", console="sim://").file), tmp_path / "a.imrd"
    with subprocess.Popen(
        [*COMMAND, *PAPER, "--console", "sim://?realtime=1", "-o", path], stderr=subprocess.PIPE
    ) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 200_000):
            time.sleep(0.01)
        process.send_signal(number)
        err = process.communicate(timeout=60)[1].decode()
    record = read_record(path)
    assert process.returncode != 0
    assert "Traceback" not in err
    assert record.ending.status == status
    assert 0 < len(record.completed_readouts) < 30
    assert np.array_equal(record.signal, whole.signal[: len(record.signal)])


def test_a_disk_that_fills_during_a_scan_keeps_what_fitted(imrd):
    resource = pytest.importorskip("resource")
    scan("gradientless")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        status, out, err = imrd(*PAPER, "--out", "a.imrd")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, out) == (1, "")
    assert "cannot write a.imrd" in err
    assert 0 < len(read_record("a.imrd").completed_readouts) < 30


def test_a_scan_needs_no_extra():
    check = (
        "import sys, imrd_device.cli.main as cli; assert cli.run(['scan']) == 0;"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    imported = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not {"matplotlib", "h5py", "ismrmrd", "nibabel", "pypulseq", "torch", "onnx", "dask"} & set(imported)
