"""Faults of a site. Each lasts until it is seen to have done its harm, and is then mended."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

from support.service.server import submission
from support.service.site_judges import lives_in
from support.waiting import until

_serial = count()
_MOST_WAITING = 3  # Of each tenant.


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def latest_life(site, name):
    lives = [life for life in lives_in(site.diary()) if life.job == name]
    return lives[-1] if lives else None


def _witness(site):
    """A job that runs until it is told to end, and whose exit code names its attempt."""
    site.submit(name := f"witness{next(_serial)}", fails=True, class_name="urgent")
    return until(lambda: latest_life(site, name), f"{name} to start")


def _await_successor(site, life):
    def has_one():
        job = site.client.job("lab", life.job)
        return job.ended or latest_life(site, life.job).attempt > life.attempt

    until(has_one, f"a successor to {life}")


def _dismiss(site, life):
    """Once its first node has said all that it knows."""

    def is_heard():
        nodes = site.client.nodes().nodes
        return any(node.name == life.node and node.state == "ready" for node in nodes)

    until(is_heard, f"{life.node} to be back")
    time.sleep(1)  # A result may wait for its log.
    site.end(life.job)


def kill_leader(site, dice):
    (leader := site.leader()).kill()
    site.leader([site.other(leader)])
    leader.start()


def pause_leader(site, dice):
    with paused((leader := site.leader()).process):
        if site.postgres:
            site.leader([site.other(leader)])
        else:  # It stays the leader.
            time.sleep(dice.uniform(1, 8))


def cut_leader_off(site, dice):
    """From its database alone, so agents and clients still reach it."""
    with site.cut_off(leader := site.leader()):
        site.leader([site.other(leader)])


def restart_database(site, dice):
    dice.choice([site.postgres.stop, site.postgres.crash])()
    time.sleep(dice.uniform(0, 3))
    site.postgres.start()


def fill_ledger_disk(site, dice):
    def is_refused():
        name, ballast = f"ballast{next(_serial)}", dice.randbytes(50_000).hex()
        job = submission(name, environment={"BALLAST": ballast}, node_selector={"no": "node"})
        return leader.request("POST", "/v1/jobs", job).status == 503

    leader = site.leader()
    with site.ledger_disk.full():
        until(is_refused, "the ledger to fail")
        time.sleep(dice.uniform(1, 5))
    for job in site.client.jobs(states=["pending"]):
        if job.name.startswith("ballast"):
            site.client.cancel(job.tenant, job.name)


def fill_agents_disk(site, dice):
    life = _witness(site)
    with site.agents_disk.full():
        site.end(life.job)
        until(lambda: site.client.job("lab", life.job).ended, "a result from a full disk")
        until(lambda: "pressure" in {n.state for n in site.client.nodes().nodes}, "pressure")


def restart_agent(site, dice):
    """So soon that it adopts what runs."""
    site.kill_agent((life := _witness(site)).node)
    site.start_agent(life.node)
    _dismiss(site, life)


def kill_agent(site, dice):
    """Only the watchdog is left to end the first attempt before the second."""
    site.kill_agent((life := _witness(site)).node)
    _await_successor(site, life)
    site.start_agent(life.node)
    _dismiss(site, life)


def pause_agent(site, dice):
    """The first attempt ends by itself, and its result comes while the second runs."""
    with paused(site.agents[(life := _witness(site)).node]):
        site.end(life.job, life.attempt)
        _await_successor(site, life)
    _dismiss(site, life)


def cut_agent_off(site, dice):
    with site.cut_off((life := _witness(site)).node):
        if dice.random() < 0.5:
            site.end(life.job, life.attempt)
        _await_successor(site, life)
    _dismiss(site, life)


@contextmanager
def busy(site, seed):
    """Jobs and gangs come, preempt and are cancelled, over lines that lose requests and answers."""
    dice, over = random.Random(seed), threading.Event()

    def submit():
        for number in count():
            if over.wait(dice.uniform(0, 0.5)):
                return
            tenant, fields = dice.choice(["lab", "capped"]), {"beats": dice.randrange(30)}
            fields |= {"tasks": dice.choice([1, 1, 2]), "fails": dice.random() < 0.3}
            fields |= {"class_name": dice.choice(["batch", "batch", "batch", "urgent"])}
            is_cancelled = dice.random() < 0.15
            if len(list(site.client.jobs(tenant=tenant, states=["pending"]))) < _MOST_WAITING:
                site.submit(f"job{number}", tenant, **fields)
                if is_cancelled:
                    site.client.cancel(tenant, f"job{number}")

    lines = [line for who in ("client", *site.agents) for line in site.lines[who]]
    for line in lines:
        line.loss = 0.02
    with ThreadPoolExecutor() as pool:
        submitter = pool.submit(submit)
        try:
            yield
        finally:
            over.set()
    submitter.result()


def settle(site):
    (site.folder / "end").touch()
    unended = ["pending", "running", "stopping"]
    until(lambda: not list(site.client.jobs(states=unended)), "every job to end")
