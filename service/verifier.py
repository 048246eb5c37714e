"""Verifies a policy in a process of its own, where it cannot hold up the cycle."""

import multiprocessing
import os
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from apportion.service.children import start_deaf_to_ctrl_c
from apportion.spec.cluster import Cluster
from apportion.spec.policy import Policy
from apportion.spec.verification import name_of

TIME_LIMIT = 60.0
LONGEST = 3 * TIME_LIMIT


class Findings(NamedTuple):
    """The results that are neither proved nor accepted, each with its name."""

    refuted: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()


def check(cluster: Cluster, old: Policy | None, new: Policy, stopped: threading.Event) -> Findings:
    """With an old policy, only what the new one breaks anew."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_verify, args=(theirs, cluster, old, new), daemon=True)
    deadline = time.monotonic() + LONGEST
    try:
        with theirs:
            start_deaf_to_ctrl_c(process)
        while not stopped.is_set() and time.monotonic() < deadline:
            if ours.poll(0.2):
                return Findings(*ours.recv())
        return Findings(unknown=("everything, as the verification did not end in time",))
    except (EOFError, OSError):
        return Findings(unknown=("everything, as the verification failed",))
    finally:
        ours.close()
        if process.pid is not None:
            process.kill()
            process.join()


def _verify(answer: Connection, cluster: Cluster, old: Policy | None, new: Policy) -> None:
    os.nice(5)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        found = findings(cluster, old, new)
    except Exception as error:
        found = Findings(unknown=(f"everything, as the verification failed: {error}",))
    with suppress(BrokenPipeError):
        answer.send(found)


def _end_with_parent() -> None:
    """A parent that is killed cannot stop it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def findings(cluster: Cluster, old: Policy | None, new: Policy) -> Findings:
    from apportion.sim.verification import newly_broken, verify

    if old is None:
        found = verify(cluster, new, time_limit=TIME_LIMIT)
    else:
        found = newly_broken(cluster, old, new, TIME_LIMIT)
    results = [each for each in found.results if not each.accepted]
    refuted, unknown = (
        tuple(f"{name_of(each)} ({each.message})" for each in results if each.verdict == verdict)
        for verdict in ("refuted", "unknown")
    )
    return Findings(refuted, unknown)
