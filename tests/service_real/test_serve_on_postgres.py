"""A leader and a standby on a real PostgreSQL."""

import signal

from support.service.server import Puppet, Server, submission
from support.waiting import until


def test_a_paused_leader_is_deposed_and_then_grants_nothing(tmp_path, postgres_url):
    with (
        Server(tmp_path, state=postgres_url) as first,
        Server(tmp_path, state=postgres_url) as second,
    ):
        agent = Puppet(first)
        first.submit("a")
        fence = agent.take("lab/a")["fence"]
        assert second.request("GET", "/healthz").body["reason"] == "standby"

        first.process.send_signal(signal.SIGSTOP)
        until(second.leads, "the takeover")
        first.process.send_signal(signal.SIGCONT)
        assert first.request("POST", "/v1/agent/sync", agent.message()).status == 503
        assert first.request("POST", "/v1/jobs", submission("b")).status == 503

        agent.server = second
        assert agent.sync()["leases"] == [{"task": "lab/a", "fence": fence, "seconds": 70}]
        second.process.terminate()
        until(first.leads, "the first to lead again")
        agent.server = first
        agent.end("lab/a")
        assert (first.job("a")["state"], first.job("a")["attempt"]) == ("succeeded", 1)
        assert "hunter2" not in first.log() + second.log()


def test_a_lost_database_gives_503_and_passes(tmp_path, postgres, postgres_url):
    with Server(tmp_path, state=postgres_url) as server:
        agent = Puppet(server)
        server.submit("a")
        agent.take("lab/a")
        postgres.crash()
        assert server.request("POST", "/v1/agent/sync", agent.message()).status == 503
        assert server.request("POST", "/v1/jobs", submission("b")).body["reason"] == "unavailable"

        postgres.start()
        until(server.leads, "it to recover")
        assert len(agent.sync()["leases"]) == 1
        assert server.request("POST", "/v1/jobs", submission("b")).status == 201
        agent.take("lab/b")
        assert "Traceback" not in server.log()
