"""A real server and real agents, driven by the real commands."""

import json
import os
import shlex
import signal
import subprocess
import sys

from apportion.service.client.admin import AdminClient
from apportion.service.wire.jobs import Submission
from support.ports import reserve_port
from support.waiting import PATIENCE, until

APPORTION = [sys.executable, "-m", "apportion.cli"]
TOKEN = "a-token-for-these-tests-0123456789"
SIZE = "cpu=8,memory=8Gi,nvidia.com/gpu=2"


class Lab:
    """Everything runs in `folder`, and keeps its state there."""

    def __init__(self, folder, token=TOKEN):
        self.folder, self.port = folder, reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("APPORTION_")}
        self.environment = inherited | {
            "XDG_STATE_HOME": str(folder),
            "CUDA_VISIBLE_DEVICES": "a,b",
            "APPORTION_SERVER": self.url,
            **({"APPORTION_TOKEN": token} if token else {}),
        }
        self.client = AdminClient(self.url, token=token)
        self._daemons = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in reversed(self._daemons):
            self.stop(process)
        print(self.said())

    def stop(self, process, number=signal.SIGINT):
        process.send_signal(signal.SIGCONT)
        process.send_signal(number)
        try:
            return process.wait(PATIENCE)
        finally:
            process.kill()

    def said(self):
        log = self.folder / "daemons.log"
        return log.read_text() if log.exists() else ""

    def start(self, line, env=None):
        with (self.folder / "daemons.log").open("a") as log:
            self._daemons.append(self.popen(line, env, stdout=log, stderr=log))
        return self._daemons[-1]

    def popen(self, line, env=None, **streams):
        words = shlex.split(line) if isinstance(line, str) else line
        environment = self.environment | (env or {})
        return subprocess.Popen([*APPORTION, *words], cwd=self.folder, env=environment, **streams)

    def serve(self, flags=""):
        before = self.said().count("listening on")
        process = self.start(f"serve --state ledger.db --listen 127.0.0.1:{self.port} {flags}")
        self._until_said("listening on", before, process)
        return process

    def agent(self, name="n1", flags="", env=None):
        before = self.said().count(f"{name} is connected")
        calm = "--max-pressure memory.full=100,io.full=100"
        process = self.start(f"agent --name {name} --resources {SIZE} {calm} {flags}", env)
        self._until_said(f"{name} is connected", before, process)
        return process

    def _until_said(self, words, before, process):
        until(lambda: self.said().count(words) > before or process.poll() is not None, words)
        assert process.poll() is None, self.said()

    def run(self, line, env=None, feed=None):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.popen(line, env, **streams) as process:
            try:
                out, err = process.communicate(feed and feed.encode(), timeout=2 * PATIENCE)
            finally:
                process.kill()
        return subprocess.CompletedProcess(line, process.returncode, out.decode(), err.decode())

    def json(self, line):
        done = self.run(f"{line} --output json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def submit(self, name, script, tenant="lab", **fields):
        fields = {"grace": 1, **fields}
        command = ("bash", "-c", script)
        return self.client.submit(Submission(tenant=tenant, name=name, command=command, **fields))

    def ended(self, name, tenant="lab"):
        return self.client.wait(tenant, name, timeout=PATIENCE)

    def log(self, name, tenant="lab", **which):
        return b"".join(chunk.data for chunk in self.client.logs(tenant, name, **which)).decode()
