import contextlib
import gc
import json
import os
import pty
import subprocess
import sys
import termios

import pytest

from apportion.cli.app import app
from support.paths import ROOT

PATIENCE = 120  # Only so that a hang fails instead of blocking the run.


class Command:
    """The real command as a process, run from the project's root."""

    def start(self, *arguments, env=None, program=("-m", "apportion.cli"), cwd=ROOT, **streams):
        inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS")}
        return subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            cwd=cwd,
            env={**inherited, "TERM": "xterm", **(env or {})},
            **{**dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE), **streams},
        )

    def finish(self, process, feed=None):
        try:
            stdout, stderr = process.communicate(feed, timeout=PATIENCE)
        finally:
            process.kill()
        return subprocess.CompletedProcess(
            process.args, process.returncode, (stdout or b"").decode(), (stderr or b"").decode()
        )

    def __call__(self, *arguments, feed=None, **options):
        return self.finish(self.start(*arguments, **options), feed)

    def on_terminal(self, *arguments, streams=("stdout",), columns=80, **options):
        """Returns the finished process, and what it wrote to the terminal."""
        screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (24, columns))
        process = self.start(*arguments, **dict.fromkeys(streams, terminal), **options)
        os.close(terminal)
        written = b""
        with contextlib.suppress(OSError):  # Linux reports the far end's closing as EIO.
            while chunk := os.read(screen, 65536):
                written += chunk
        os.close(screen)
        return self.finish(process), written.decode().replace("\r\n", "\n")


@pytest.fixture
def command():
    return Command()


@pytest.fixture
def output_of(capsys, monkeypatch):
    """Runs the command in this process, which spares importing the solver again."""
    monkeypatch.chdir(ROOT)

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            app(list(map(str, arguments)))
        assert ending.value.code == 0
        return capsys.readouterr().out

    yield run
    gc.enable()


@pytest.fixture
def dump(tmp_path):
    """Writes a cluster from {node: GPUs} and {namespace/pod: (GPUs, further spec)}."""

    def write(nodes, pods, *others):
        items = [
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name},
                "status": {"allocatable": {"cpu": 64, "nvidia.com/gpu": gpus}},
            }
            for name, gpus in nodes.items()
        ]
        for task, (gpus, spec) in pods.items():
            namespace, name = task.split("/", 1)
            container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
            items.append(
                {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "metadata": {"name": name, "namespace": namespace},
                    "spec": {"containers": [container], **spec},
                }
            )
        path = tmp_path / "cluster.json"
        path.write_text(json.dumps({"kind": "List", "items": [*items, *others]}))
        return path

    return write
