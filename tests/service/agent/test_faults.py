"""Agents that are killed, paused and cut off."""

import signal
import socket

import pytest

from apportion.service.agent.offer import Offer, Reporter
from support.ports import reserve_port
from support.service.lab import Lab
from support.waiting import is_alive, lines_of, until

UNTIL_TOLD = "echo $$ >> starts; until [ -e go ]; do sleep 0.05; done; echo over; exit {}"


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


def test_a_restarted_agent_adopts_running_tasks_their_gpus_and_their_results(lab):
    lab.serve()
    agent = lab.agent()
    show = "echo $CUDA_VISIBLE_DEVICES >> gpus"
    one_gpu = {"resources": {"nvidia.com/gpu": 1}}
    lab.submit("long", f"{show}; echo $$ >> long; sleep 600", **one_gpu)
    lab.submit("short", UNTIL_TOLD.format(7))
    (long,), (short,) = lines_of(lab.folder / "long"), lines_of(lab.folder / "starts")
    lab.stop(agent, signal.SIGKILL)
    (lab.folder / "go").touch()
    until(lambda: not is_alive(short))

    lab.stop(lab.agent(), signal.SIGTERM)
    lab.agent()
    job = lab.ended("short")
    assert (job.state, job.exit_code, job.attempt, lab.log("short")) == ("failed", 7, 1, "over\n")
    lab.submit("next", show, **one_gpu)
    assert lines_of(lab.folder / "gpus", 2) == ["a", "b"]
    assert is_alive(long)
    lab.client.cancel("lab", "long")
    assert lab.ended("long").attempt == 1
    assert not is_alive(long)
    assert (lines_of(lab.folder / "long"), lines_of(lab.folder / "starts")) == ([long], [short])


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL])
def test_work_stops_without_its_agent_before_it_starts_elsewhere(lab, number):
    lab.serve("--lease 6")
    agent = lab.agent()
    # The lock is held by a daemon that ignores SIGTERM, for as long as that lives.
    lab.submit(
        "one",
        """
        exec 9> lock; flock -n 9 || echo twice >> starts
        [ -e starts ] && exit
        trap '' TERM; (setsid sleep 600 &); echo once >> starts; sleep 600
        """,
    )
    lines_of(lab.folder / "starts")
    agent.send_signal(number)
    lab.agent("n2")
    job = lab.ended("one")
    agent.send_signal(signal.SIGCONT)
    assert (job.state, job.attempts[0].outcome) == ("succeeded", "lost")
    assert lines_of(lab.folder / "starts") == ["once"]
    if number == signal.SIGSTOP:
        until(lambda: not any((lab.folder / "apportion/agents/n1/attempts").iterdir()))
        assert lab.client.job("lab", "one") == job


def test_a_result_waits_for_the_server_to_come_back(lab):
    server = lab.serve()
    lab.agent()
    lab.submit("patient", UNTIL_TOLD.format(0))
    lines_of(lab.folder / "starts")
    lab.stop(server, signal.SIGKILL)
    (lab.folder / "go").touch()
    until(lambda: "exited with 0" in lab.said())
    lab.serve()
    job = lab.ended("patient")
    assert (job.state, job.attempt, lab.log("patient")) == ("succeeded", 1, "over\n")


def test_ctrl_c_stops_the_tasks_and_hands_them_back(lab):
    lab.serve()
    agent = lab.agent()
    lab.submit("moved", "echo $$ >> starts; sleep 600")
    (pid,) = lines_of(lab.folder / "starts")
    assert lab.stop(agent) == 0
    assert not is_alive(pid)
    assert lab.client.job("lab", "moved").attempts[0].outcome == "lost"


def test_an_agent_passes_over_a_dead_server_and_a_hung_one(lab):
    lab.serve()
    with socket.create_server(("127.0.0.1", 0)) as hung:
        ports = (reserve_port(), hung.getsockname()[1], lab.port)
        lab.agent(flags=" ".join(f"--server http://127.0.0.1:{port}" for port in ports))
        lab.submit("a", "echo hello")
        assert (lab.ended("a").state, lab.log("a")) == ("succeeded", "hello\n")


def test_pressure_begins_at_its_limit_and_ends_below_half_of_it():
    offer = Offer(name="n", resources={}, labels={}, devices=())
    reporter = Reporter(offer, None, {"memory.full": 10})
    seen = [reporter.pressure({"memory.full": n, "cpu.some": 99}) for n in (9, 12, 6, 4, 9)]
    message = "memory.full stalls reached 12%, past 10%"
    assert seen == [None, message, message, None, None]


def test_an_agent_that_offers_less_than_its_adopted_tasks_hold_warns(lab):
    lab.serve()
    agent = lab.agent(flags="--resources example.com/fpga=1")
    lab.submit("held", UNTIL_TOLD.format(0), resources={"cpu": 1, "example.com/fpga": 1})
    lines_of(lab.folder / "starts")
    lab.stop(agent, signal.SIGTERM)
    assert "adopted tasks hold" not in lab.said()
    lab.agent()
    assert "the adopted tasks hold 1 example.com/fpga, which is more" in lab.said()
