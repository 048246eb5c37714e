"""Waiting for real processes."""

import time
from pathlib import Path

PATIENCE = 60  # Only so that a hang fails instead of blocking the run.


def until(condition, what="the condition"):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def lines_of(file, count=1):
    """Waits for that many whole lines."""

    def enough():
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return lines if len(lines) >= count else None

    return until(enough, f"{count} lines in {file.name}")


def is_alive(pid):
    try:
        return _stat(pid)[0] != "Z"
    except OSError:
        return False


def parent_of(pid):
    return int(_stat(pid)[1])


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
