"""`make demo-service`."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.paths import ROOT
from support.waiting import until

DEMO = ROOT / "demo" / "service.py"


@pytest.fixture
def demo(tmp_path):
    with subprocess.Popen(
        [sys.executable, DEMO],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        yield process
        process.terminate()
    assert list(tmp_path.iterdir()) == []
    # The server's worker factory ends only once it sees that the server has.
    until(lambda: not any(processes_in(tmp_path)), "the demo's processes to end")


def processes_in(folder):
    for each in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder) in f"{(each / 'cwd').readlink()} {(each / 'cmdline').read_bytes()}":
                yield each


@pytest.mark.long
def test_the_borrower_is_preempted_and_resumes_where_it_saved(demo):
    told = demo.stdout.read()
    assert demo.wait() == 0
    saved = re.search(r"SIGTERM: saved step (\d+)", told)[1]
    assert f"attempt 2 resumes from step {saved} " in told
    assert "evicted for speech/asr (reclaim)" in told


@pytest.mark.long
def test_ctrl_c_leaves_nothing_behind(demo):
    assert any("--name sweep" in line for line in demo.stdout)
    os.killpg(demo.pid, signal.SIGINT)
    assert "are gone" in demo.stdout.read()
    assert demo.wait() == 130
