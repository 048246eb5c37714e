"""A real `apportion serve` on loopback, and an agent that a test speaks for."""

import http.client
import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from support.ports import reserve_port
from support.waiting import PATIENCE, until

TOKEN = "the-first-token"
_serial = count()


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Any


class Server:
    """Servers that are given the same folder share a ledger. A `patch` is run in it first."""

    def __init__(self, folder, *flags, policy=None, state=None, token=TOKEN, patch=""):
        self.folder, self.port, self.token, self.process = folder, 0, token, None
        self.state = state or str(folder / "ledger.db")
        self.flags = list(flags)
        self._program = ["-c", f"{patch}\nimport apportion.cli.__main__"]
        self._environment = {**os.environ, "XDG_STATE_HOME": str(folder), "APPORTION_TOKEN": token}
        if policy is not None:
            (folder / "policy.yaml").write_text(policy)
            self.flags += ["--policy", str(folder / "policy.yaml")]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Again on the same port, if it has run before."""
        self._log = self.folder / f"serve-{next(_serial)}.log"
        command = [sys.executable, *self._program, "serve", "--state", self.state]
        # Through a pipe, so that a limit on the size of its files does not silence it.
        with self._log.open("w") as log:
            self._copier = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log)
        with self._copier.stdin as pipe:
            self.process = subprocess.Popen(
                [*command, "--listen", f"127.0.0.1:{self.port}", *self.flags],
                env=self._environment,
                stderr=pipe,
            )
        self.url, port = until(self._address, "the server to listen").groups()
        self.port = int(port)
        return self

    def _address(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"listening on (https?://127.0.0.1:(\d+))", self.log())

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait(PATIENCE)
            self._copier.wait(PATIENCE)
            with suppress(OSError):  # Another server may have been started on it.
                reserve_port(self.port)

    def restart(self):
        self.kill()
        self.start()

    def log(self):
        return self._log.read_text()

    def request(self, method, path, body=None, *, token=None, headers=()):
        token = self.token if token is None else token
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **dict(headers)}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, content, headers)
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        is_json = response.headers.get("Content-Type") == "application/json"
        return Answer(
            response.status, json.loads(data) if is_json else data.decode(), response.headers
        )

    def ok(self, method, path, body=None, **more):
        answer = self.request(method, path, body, **more)
        assert answer.status < 300, (answer.body, self.log())
        return answer.body

    def leads(self):
        return self.request("GET", "/healthz").status == 200

    def submit(self, name, tenant="lab", **fields):
        return self.ok("POST", "/v1/jobs", submission(name, tenant, **fields))

    def job(self, name, tenant="lab"):
        return self.ok("GET", f"/v1/jobs/{tenant}/{name}")

    def job_when(self, name, tenant="lab", **wanted):
        def matching():
            job = self.job(name, tenant)
            return job if wanted.items() <= job.items() else None

        return until(matching, f"{name} to have {wanted}")

    def node(self, name):
        return next(node for node in self.ok("GET", "/v1/nodes")["nodes"] if node["name"] == name)

    def new_token(self, role, subject=None):
        return self.ok("POST", "/v1/tokens", {"role": role, "subject": subject})["secret"]


def submission(name, tenant="lab", **fields):
    if "class_name" in fields:
        fields["class"] = fields.pop("class_name")
    return {"tenant": tenant, "name": name, "command": ["true"], **fields}


class Puppet:
    """It runs nothing. It holds what it is told to start until the test ends that."""

    def __init__(self, server, name="n1", *, cpus=2, instance="first", **node):
        self.server, self.instance, self.held = server, instance, {}
        self.node = {"name": name, "resources": {"cpu": 1000 * cpus}, **node}
        self.starts, self.stops, self.sequence, self.heard = {}, {}, 0, 0

    def message(self, **more):
        self.sequence += 1
        return {
            "node": self.node,
            "instance": self.instance,
            "sequence": self.sequence,
            "heard": self.heard,
            "held": [dict(held) for held in self.held.values()],
            **more,
        }

    def sync(self, **more):
        orders = self.server.ok("POST", "/v1/agent/sync", self.message(**more))
        self.heard = orders["at"]
        for gone in orders["forget"]:
            self.held.pop(gone["task"])
            self.stops.pop(gone["task"], None)
        for start in orders["start"]:
            self.starts[start["task"]] = start
            self.held[start["task"]] = {"task": start["task"], "fence": start["fence"]}
        for stop in orders["stop"]:
            self.stops[stop["task"]] = stop
            never = {"task": stop["task"], "fence": stop["fence"], "ended": {"how": "stopped"}}
            self.held.setdefault(stop["task"], never)["stopping"] = True
        return orders

    def until(self, condition, what):
        return until(lambda: self.sync(wait=0.1) and condition(), what)

    def take(self, task):
        """Returns the order to start it, once the server knows that it is held."""
        self.until(lambda: task in self.held, f"{task} to start")
        self.sync()
        return self.starts[task]

    def await_stop(self, task):
        return self.until(lambda: self.stops.get(task), f"{task} to be stopped")

    def end(self, task, how="exited", code=0):
        self.held[task]["ended"] = {"how": how, "exit_code": code}
        self.sync()
