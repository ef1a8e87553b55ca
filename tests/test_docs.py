"""Runs the manual. Each page's `sh` and `python` blocks run in order, in one shell, in an empty folder."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from imrd_device.cli.main import COMMANDS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return "".join(code if kind == "sh" else f"python -c {shlex.quote(code)}\n" for kind, code in blocks)


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "output.txt"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-exo", "pipefail", "-c", script(page)],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = shell.wait(timeout=300)
        finally:
            # Servers that the page left running share the shell's process group.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert status == 0, log.read_text()[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_an_example(imrd, name):
    status, out, _ = imrd(name, "--help")
    assert status == 0
    assert re.search(rf"Examples?\b.*imrd\s+{name}", out, re.DOTALL)
