import io
import sys
import threading

from apportion.cli.terminal.progress import progress


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.drawn = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.drawn.set()


def test_the_spinner_names_the_activity_on_stderr_and_erases_itself(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress("Planning"):
        assert terminal.drawn.wait(60)
    assert "Planning" in terminal.getvalue()
    assert terminal.getvalue().endswith("\r\x1b[K")
