"""Ledgers for service.py. A long one repeats a wave of jobs run by the server's code."""

import time
from itertools import count

from msgspec.structs import replace

from apportion.adapters.ledger import open_ledger
from apportion.core.ledger.journal import Journal, Replica
from apportion.core.ledger.leader import Leader
from apportion.service.server.leader import agents, attempts, policies, submissions
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.agent import Ending, Held, NodeReport, Sync
from apportion.service.wire.jobs import Submission
from apportion.solver.search import propose_quickly
from apportion.spec.model import events as kinds
from apportion.spec.model.events import Event

_JOBS = 128
_NODE = NodeReport(name="past", resources={"cpu": 1000 * _JOBS})
_SUCCESS = Ending(how="exited", exit_code=0)
_FIRST = "wave0-"


def begin(place: str, policy: str) -> None:
    """A ledger that has its policy, so that no verification runs beside a measurement."""
    with open_ledger(place) as ledger:
        now = int(time.time())
        policies.begin(server := ServerState(Leader(ledger, now, 70), now), policy)
        server.store()


def write(place: str, events: int) -> tuple[int, int, int]:
    """Every job succeeds and is kept. Returns the events, jobs and events after the snapshot."""
    with open_ledger(place) as ledger:
        replica, now = Replica(ledger), int(time.time()) - 86_400
        server = ServerState(Leader(ledger, now, 70, replica=replica), now)
        policies.begin(server, None)
        _sync(server, 0)
        start = replica.length
        _run_wave(server)
        wave, journal = ledger.read(start), Journal(replica, server.leader.epoch)
        for number in count(1):
            if replica.length >= events:
                break
            journal.record([_repeated(event, number) for event in wave])
        return replica.length, number * _JOBS, replica.length - replica.saved_length


def _sync(server: ServerState, sequence: int, *held: Held) -> list[Held]:
    message = Sync(node=_NODE, instance="past", sequence=sequence, held=held)
    orders, _ = agents.hear(server, message)
    server.store()
    return [Held(task=start.task, fence=start.fence) for start in orders.start]


def _run_wave(server: ServerState) -> None:
    server.runs.next_serial = 100  # Of three digits, so that a wave's number can go in front.
    for job in range(_JOBS):
        command = ("python", "train.py", "--seed", str(job))
        wanted = Submission(tenant=f"team{job % 8}", name=f"{_FIRST}{job}", command=command)
        submissions.submit(server, wanted, submissions.checked_request(wanted))
    server.store()
    attempts.follow(server, server.leader.decide(server.now, propose_quickly, None, abridged=False))
    server.store()
    running = _sync(server, 1)
    _sync(server, 2, *running)
    _sync(server, 3, *(replace(each, ended=_SUCCESS) for each in running))
    submissions.forget_ended_tasks(server)


def _repeated(event: Event, wave: int) -> Event:
    """So many seconds later, under other names and fences."""
    at, fence, prefix = event.at + wave, wave + 1, f"wave{wave}-"
    match event:
        case kinds.Recorded(value=bytes(value)):
            value = value.replace(_FIRST.encode(), prefix.encode())
            value = value.replace(b'"fence":1', b'"fence":%d' % fence)
            value = value.replace(b'"serial":', b'"serial":%d' % wave)
            value = value.replace(b"%d" % event.at, b"%d" % at)
            return replace(event, at=at, key=event.key.replace(_FIRST, prefix), value=value)
        case kinds.Submitted(task=task):
            task = replace(task, name=task.name.replace(_FIRST, prefix), created=at)
            return replace(event, at=at, task=task)
        case kinds.Placed():
            return replace(event, at=at, task=event.task.replace(_FIRST, prefix))
        case kinds.Finished():
            return replace(event, at=at, task=event.task.replace(_FIRST, prefix), fence=fence)
        case kinds.Forgotten():
            return replace(
                event, at=at, tasks=tuple(t.replace(_FIRST, prefix) for t in event.tasks)
            )
    raise ValueError(f"{event} cannot be repeated")
