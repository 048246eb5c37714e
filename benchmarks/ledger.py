"""The ledger without HTTP: durable submissions, a restart on a long history, an audit, a takeover.

Prints the ledger's tables of docs/performance.md, and exits 1 if a target is missed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from measure import APPORTION, header, row, timed

from apportion.adapters.ledger import chain, open_ledger
from apportion.adapters.ledger.store import HEARTBEAT_SECONDS
from apportion.core.journal import Replica
from apportion.core.leader import Leader
from apportion.solver.quick import propose_quickly
from apportion.spec.cluster import Node, Task

LEASE = 70
SUBMISSIONS = 4000
KEPT_JOBS = 10_000
WAVE = 64
SPECIFICATION = b'{"command":["python","train.py","--seed","%d"],"env":{},"cwd":"/data/runs"}'


def submit(leader: Leader, now: int, serial: int) -> str:
    tenant = f"team{serial % 8}"
    task = Task(name=f"{tenant}/job-{serial}", namespace=tenant, request={"cpu": 1000, "pods": 1})
    leader.submit(now, [task])
    leader.put(now, "specification", task.name, SPECIFICATION % serial)
    return task.name


def submissions(title: str, place: str) -> float:
    """Returns the best rate."""
    rates = []
    with open_ledger(place) as ledger:
        leader = Leader(ledger, 0, LEASE)
        for round_, size in enumerate((1, 8, 64)):
            begin, cpu = time.perf_counter(), time.process_time()
            for first in range(0, SUBMISSIONS, size):
                with leader.batch():
                    for serial in range(first, min(first + size, SUBMISSIONS)):
                        submit(leader, 0, round_ * SUBMISSIONS + serial)
            rates.append(SUBMISSIONS / (time.perf_counter() - begin))
            each = (time.process_time() - cpu) / SUBMISSIONS
            row(title, size, f"{rates[-1]:,.0f}", f"{each * 1e6:.0f}")
    return max(rates)


def fill(place: str, events: int, *, runs: bool) -> None:
    """Jobs run in waves, and the latest finished ones are kept; or else they all wait."""
    with open_ledger(place) as ledger:
        replica, kept = Replica(ledger), deque[str]()
        leader, now = Leader(ledger, 0, LEASE, replica=replica), 0
        for number in range(8):
            leader.change_node(0, Node(f"n{number}", {"cpu": WAVE * 1000 // 8}))
        while replica.length < events:
            now += 1
            with leader.batch():
                kept += [submit(leader, now, now * WAVE + n) for n in range(WAVE)]
                if not runs:
                    continue
                leader.tick(now, propose_quickly)
                for name in leader.books.leased():
                    leader.finish(now + 1, name, leader.books.leases[name].fence, succeeded=True)
                if old := [kept.popleft() for _ in range(len(kept) - KEPT_JOBS)]:
                    leader.forget(now + 1, old)
                    for name in old:
                        leader.put(now + 1, "specification", name, None)


def restart(place: str) -> None:
    with open_ledger(place) as ledger:
        leader = Leader(ledger, 10**6, LEASE, epoch=ledger.claim())
        leader.tick(10**6, abridged=True)
    print(json.dumps({"cpu": time.process_time()}), flush=True)


def long_history(title: str, scratch: Path, events: int, *, runs: bool) -> float:
    """Returns the seconds of a restart. Each part has its own process, to measure its memory."""
    place, output = str(scratch / f"long-{runs}"), scratch / "output.json"
    subprocess.run(child("run" if runs else "queue", place, "--events", str(events)), check=True)
    run = timed(child("restart", place), output)
    audit = timed([APPORTION, "audit", "--state", place, "--output", "json"], output)
    row(
        *(title, f"{audit.output['events']:,}", f"{Path(place).stat().st_size / 2**20:.0f}"),
        *(f"{run.seconds:.1f}", f"{run.output['cpu']:.1f}", f"{run.mebibytes:.0f}"),
        *(f"{audit.seconds:.0f}", f"{audit.mebibytes:.0f}"),
    )
    return run.seconds


def pause(url: str) -> None:
    """Leads, and then stops itself in mid-transaction, with the head's row locked."""
    ledger = open_ledger(url)
    leader = Leader(ledger, 0, LEASE, epoch=ledger.claim())
    chain.digest_of = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
    submit(leader, 0, -1)


def takeover(url: str) -> float:
    with open_ledger(url) as ledger, subprocess.Popen(child("pause", url)) as paused:
        try:
            replica = Replica(ledger)
            os.waitpid(paused.pid, os.WUNTRACED)
            begin = time.perf_counter()
            while (epoch := ledger.claim()) is None:
                replica.catch_up()
                time.sleep(HEARTBEAT_SECONDS)
            Leader(ledger, 0, LEASE, epoch=epoch, replica=replica)
            return time.perf_counter() - begin
        finally:
            paused.kill()


def child(*arguments: str) -> list[str]:
    return [sys.executable, __file__, "--child", *arguments]


def measure(scratch: Path, events: int, postgres: str | None) -> list[str]:
    # First, since a child's peak memory is never reported as less than its parent's.
    figures = ("restart, s", "its CPU, s", "its MiB", "audit, s", "its MiB")
    header("A long ledger", "jobs", "events", "file, MiB", *figures)
    seconds = long_history("run and finish", scratch, events, runs=True)
    long_history("all wait", scratch, events // 5, runs=False)
    met = {"a restart in 10 s": seconds < 10}
    header("Durable submissions", "database", "in each commit", "a second", "CPU µs each")
    met["500 submissions a second"] = submissions("SQLite", str(scratch / "rates")) >= 500
    if postgres:
        submissions("PostgreSQL", postgres)
        with open_ledger(postgres) as ledger:
            ledger.claim(silence=0)  # And close, so that the next leader need not wait.
        seconds = takeover(postgres)
        print(f"\nA standby replaces a leader paused in mid-transaction in {seconds:.1f} s.")
        met["a takeover in 15 s"] = seconds < 15
    return [target for target, is_met in met.items() if not is_met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary one")
    parser.add_argument("--postgres", metavar="URL", help="an empty database, to measure too")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    match options.child:
        case ["restart", place]:
            restart(place)
        case ["pause", url]:
            pause(url)
        case [what, place]:
            fill(place, options.events, runs=what == "run")
        case _:
            with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
                missed = measure(Path(scratch), options.events, options.postgres)
            sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
