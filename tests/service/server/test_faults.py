"""Crashes, a full disk and a takeover, with real processes and SQLite."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import count

from apportion.adapters.ledger import open_ledger
from apportion.service.server.clock import Clock
from support.service.server import TOKEN, Puppet, submission
from support.waiting import PATIENCE, lines_of, until


def names(server):
    found, after = set(), 0
    while after is not None:
        page = server.ok("GET", f"/v1/jobs?limit=1000&after={after}")
        found, after = found | {job["name"] for job in page["jobs"]}, page["next"]
    return found


def test_no_acknowledged_job_is_lost_in_a_crash(serve):
    server, acknowledged = serve(), set()

    def flood(prefix):
        with suppress(OSError, HTTPException, ValueError):
            for number in count():
                acknowledged.add(server.submit(f"{prefix}{number}")["name"])

    with ThreadPoolExecutor() as pool:
        floods = [pool.submit(flood, prefix) for prefix in "abcd"]
        until(lambda: len(acknowledged) > 100, "a hundred jobs")
        server.kill()
    assert [each.result() for each in floods] == [None] * 4
    assert acknowledged <= names(server.start())


def test_a_full_disk_gives_503_and_passes(serve):
    server = serve()
    agent = Puppet(server, cpus=1)
    server.submit("before")
    agent.take("lab/before")
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))

    answer = server.request("POST", "/v1/jobs", submission("refused"))
    assert (answer.status, answer.body["reason"]) == (503, "unavailable")
    assert answer.headers["Retry-After"] == "1"
    assert server.request("POST", "/v1/agent/sync", agent.message()).status == 503
    assert not server.leads()

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
    until(server.leads, "it to recover")
    assert names(server) == {"before"}
    assert len(agent.sync()["leases"]) == 1
    agent.end("lab/before")
    server.submit("after")
    agent.take("lab/after")


def test_a_real_job_outlives_a_takeover_and_a_restart(serve, tmp_path):
    first = serve()
    second = serve()
    answer = second.request("POST", "/v1/jobs", submission("a"))
    assert (answer.status, answer.body["reason"]) == (503, "standby")
    assert "apportion_leader 0.0" in second.ok("GET", "/metrics")

    command = [
        sys.executable,
        "-m",
        "apportion.cli",
        "agent",
        "--name",
        "n1",
        "--resources",
        "cpu=1",
    ]
    command += ["--server", first.url, "--server", second.url, "--state", str(tmp_path / "agent")]
    environment = {**os.environ, "APPORTION_TOKEN": first.new_token("agent", "n1")}
    environment["XDG_STATE_HOME"] = str(tmp_path)
    agent = subprocess.Popen(command, env=environment)
    try:
        script = "echo $APPORTION_ATTEMPT >> starts; until [ -e go ]; do sleep 0.1; done; echo done"
        first.submit("a", command=["sh", "-c", script], directory=str(tmp_path))
        lines_of(tmp_path / "starts")
        first.kill()
        until(second.leads, "the takeover")
        second.restart()
        (tmp_path / "go").touch()
        second.job_when("a", state="succeeded")
        assert lines_of(tmp_path / "starts") == ["1"]
        assert second.ok("GET", "/v1/jobs/lab/a/logs")["data"] == "ZG9uZQo="
    finally:
        agent.send_signal(signal.SIGINT)
        agent.wait(PATIENCE)


def test_a_shorter_lease_waits_for_the_tasks_that_hold_the_longer(serve):
    server = serve("--lease", "300s")
    agent = Puppet(server)
    server.submit("a")
    agent.take("lab/a")
    server.flags = ["--lease", "5s"]
    server.restart()
    assert agent.sync()["leases"][0]["seconds"] == 300


def test_sigterm_ends_it_in_good_order_and_no_secret_is_stored(serve, tmp_path):
    server = serve()
    secret = server.new_token("tenant", "lab")
    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0
    assert server.start().request("GET", "/v1/jobs", token=secret).status == 200

    with open_ledger(tmp_path / "ledger.db", read_only=True) as ledger:
        stored = repr(ledger.read())
    assert "tenant" in stored
    assert secret not in stored and TOKEN not in stored


def test_the_clock_ignores_the_time_of_day_once_it_runs(monkeypatch):
    clock = Clock()
    before = clock()
    monkeypatch.setattr("time.time", lambda: before + 10**6)
    assert clock() < before + 10**5
    monkeypatch.setattr("time.time", lambda: 0)
    clock.catch_up(int(before) + 500)
    assert clock() >= int(before) + 500 - 0.001
