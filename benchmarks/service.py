"""The real `apportion serve`: submissions, starts, a flood, a restart, an audit and takeovers."""

import argparse
import asyncio
import json
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from itertools import count
from pathlib import Path
from typing import Any

import service_history
from measure import APPORTION, header, row, timed

from apportion.service.client.jobs import Client
from apportion.service.wire.jobs import Submission

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))  # For the tests' real parts.

from support.service.lab import TOKEN, Lab
from support.service.postgres import Postgres
from support.service.server import Server
from support.waiting import lines_of, until

SUBMISSIONS, CONNECTIONS, TRIALS, EVENTS, AUDITED_EVENTS = 5000, 32, 10, 1_000_000, 30_000
POLICY = """
version: 1
classes: {batch: {priority: 1}, urgent: {priority: 9}}
tenants: {lab: {guarantee: {nvidia.com/gpu: 1}}}
"""
SHAPES = {"alike": 1, "of 100 shapes": 100, "all unlike": 10**9}

Job = dict[str, Any]


@contextmanager
def cluster(folder: Path) -> Iterator[Lab]:
    """A server on SQLite, and an agent with two GPUs."""
    folder.mkdir()
    service_history.begin(str(folder / "ledger.db"), POLICY)
    with redirect_stdout(StringIO()), Lab(folder) as lab:
        lab.server = lab.serve()
        lab.agent()
        yield lab


def endless_jobs(tenants: int, shapes: int) -> Iterator[Job]:
    for serial in count():
        memory = f"{2**20 + serial // tenants % shapes}Ki"
        yield {
            "tenant": f"team{serial % tenants}",
            "name": f"job-{serial}",
            "class": "batch",
            "command": ["sleep", "1000"],
            "resources": {"nvidia.com/gpu": 1, "memory": memory},
        }


def send(port: int, jobs: Iterator[Job], connections: int, more: Callable[[int], bool]) -> int:
    """Returns how many were acknowledged. It is lean, since it shares the server's machine."""
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n".encode()
    acknowledged = 0

    async def connection() -> None:
        nonlocal acknowledged
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while more(acknowledged):
            body = json.dumps(next(jobs)).encode()
            writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
            answer = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(answer.split(b"content-length: ")[1].split()[0]))
            status = int(answer.split()[1])
            if status not in (201, 429):
                raise RuntimeError(f"a submission got {status}")
            acknowledged += status == 201
        writer.close()

    async def all_at_once() -> None:
        await asyncio.gather(*(connection() for _ in range(connections)))

    asyncio.run(all_at_once())
    return acknowledged


def submission_rate(folder: Path, shapes: int, connections: int, total: int) -> float:
    with cluster(folder) as lab:
        begin = time.perf_counter()
        acknowledged = send(lab.port, endless_jobs(8, shapes), connections, lambda n: n < total)
        seconds = time.perf_counter() - begin
        lab.stop(lab.server, signal.SIGKILL)
        lab.serve()
        if (kept := sum(1 for _ in lab.client.jobs())) != acknowledged:
            sys.exit(f"{acknowledged} jobs were acknowledged, and {kept} are there after a crash")
    return acknowledged / seconds


def submissions(scratch: Path) -> Iterator[str]:
    header("Durable submissions on SQLite", "jobs", "connections", "a second", "target")
    for title, shapes in SHAPES.items():
        rate = submission_rate(scratch / title, shapes, CONNECTIONS, SUBMISSIONS)
        row(title, CONNECTIONS, f"{rate:,.0f}", "at least 500")
        if rate < 500:
            yield f"submissions of jobs {title}"
    row("alike", 1, f"{submission_rate(scratch / 'one', 1, 1, SUBMISSIONS // 5):,.0f}", "none")


def time_to_start(lab: Lab, name: str) -> float:
    """By the clock that the job itself reads."""
    begin = time.time()
    lab.submit(name, f"date +%s.%N > {name}", class_name="urgent", resources={"nvidia.com/gpu": 1})
    seconds = float(lines_of(lab.folder / name)[0]) - begin
    lab.ended(name)
    return seconds


def starts_when_idle(folder: Path) -> list[float]:
    with cluster(folder) as lab:
        return [time.sleep(0.3) or time_to_start(lab, f"idle{n}") for n in range(TRIALS)]


def starts_in_a_flood(folder: Path, shapes: int) -> tuple[list[float], int]:
    """The flood's jobs hold every GPU, so each urgent job has one evicted."""
    over, seconds = threading.Event(), []
    with cluster(folder) as lab, ThreadPoolExecutor() as pool:
        jobs = endless_jobs(1, shapes)
        flood = pool.submit(send, lab.port, jobs, CONNECTIONS, lambda _: not over.is_set())
        try:
            for trial in range(TRIALS):
                while lab.client.nodes().nodes[0].tasks < 2:
                    time.sleep(0.2)
                seconds.append(time_to_start(lab, f"urgent{trial}"))
        finally:
            over.set()
        return seconds, flood.result()


def starts(scratch: Path) -> Iterator[str]:
    columns = ("the cluster", "jobs in the flood", "median, s", "slowest, s", "target, s")
    header("From a submission to its process", *columns)

    def report(title: str, seconds: list[float], flooded: int, target: int) -> Iterator[str]:
        figures = f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"
        row(title, f"{flooded:,}", *figures, f"under {target}")
        if max(seconds) >= target:
            yield f"a start when {title}"

    yield from report("idle", starts_when_idle(scratch / "idle"), 0, 1)
    for title, shapes in SHAPES.items():
        seconds, flooded = starts_in_a_flood(scratch / f"flood {title}", shapes)
        yield from report(f"full, and flooded with jobs {title}", seconds, flooded, 2)


def history(folder: Path, events: int) -> tuple[int, int, int]:
    """In a process of its own, since a child's peak memory is never less than its parent's."""
    folder.mkdir()
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(service_history.write, str(folder / "ledger.db"), events).result()


def restart(scratch: Path) -> Iterator[str]:
    columns = ("events", "jobs kept", "events after the snapshot", "file, MiB", "server, MiB")
    header("A restart on a long ledger", *columns, "seconds", "target, s")
    counts = history(folder := scratch / "long", EVENTS)
    size = (folder / "ledger.db").stat().st_size / 2**20
    begin = time.perf_counter()
    with Server(folder) as server:
        server.submit("first")
        seconds = time.perf_counter() - begin
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    row(*(f"{each:,.0f}" for each in (*counts, size, peak)), f"{seconds:.1f}", "under 10")
    if seconds >= 10:
        yield "a restart"


def audit(scratch: Path) -> None:
    header("An audit", "events", "seconds", "events a second", "MiB")
    history(folder := scratch / "short", AUDITED_EVENTS)
    command = [APPORTION, "audit", "--state", str(folder / "ledger.db"), "--output", "json"]
    run = timed(command, folder / "audit.json")
    events, seconds = run.output["events"], run.seconds
    row(f"{events:,}", f"{seconds:.1f}", f"{events / seconds:,.0f}", f"{run.mebibytes:.0f}")


def takeover(folder: Path, url: str, how: signal.Signals) -> tuple[float, float]:
    """Until the standby leads, and until a client that was using the leader has its answer."""
    with (
        Server(folder, state=url) as leader,
        Server(folder, state=url) as standby,
        Client([leader.url, standby.url], token=leader.token) as client,
        ThreadPoolExecutor() as pool,
    ):
        client.submit(Submission(tenant="lab", name="before", command=("true",)))
        begin = time.perf_counter()
        leader.process.send_signal(how)
        led = pool.submit(lambda: until(standby.leads, "the takeover") and time.perf_counter())
        if how != signal.SIGSTOP:
            leader.process.wait()
        client.submit(Submission(tenant="lab", name="after", command=("true",)))
        answered = time.perf_counter()
        return led.result() - begin, answered - begin


def takeovers(scratch: Path) -> Iterator[str]:
    columns = ("the leader gets", "the standby leads, s", "a client is served, s", "target, s")
    header("A takeover on PostgreSQL", *columns)
    with Postgres(fsync=True) as postgres:
        for how in (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP):
            seconds = takeover(scratch, postgres.new_database(), how)
            row(how.name, *(f"{each:.1f}" for each in seconds), "under 15")
            if max(seconds) >= 15:
                yield f"a takeover after {how.name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", nargs="?", help="not used")
    parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        missed = [*submissions(scratch), *starts(scratch), *restart(scratch), *takeovers(scratch)]
        audit(scratch)
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
