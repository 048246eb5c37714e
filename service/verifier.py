"""Verifies a policy in a process of its own, where it cannot hold up the cycle."""

import json
import multiprocessing
import os
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from apportion.service.children import start_deaf_to_ctrl_c
from apportion.sim.verification.acceptance import names_to_accept
from apportion.sim.verification.alike import equal_results, merged_remarks, names_in
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import Result, name_of
from apportion.spec.output.vocabulary import PLAN, Vocabulary

TIME_LIMIT = 60.0
LONGEST = 3 * TIME_LIMIT

_MOST_LINES = 3


class Findings(NamedTuple):
    """A few lines on the results that are neither proved nor accepted."""

    refuted: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    accept: str = ""  # The line with which the policy would accept all that is refuted.
    summary: tuple[str, ...] = ()  # What a change does.
    claims_nothing: bool = False

    @property
    def is_proved(self) -> bool:
        return not (self.refuted or self.unknown)


def check(
    cluster: Cluster,
    old: Policy | None,
    new: Policy,
    earlier: Collection[str],
    stopped: threading.Event,
) -> Findings:
    """With an old policy, only what the new one breaks anew."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    arguments = theirs, cluster, old, new, earlier
    process = context.Process(target=_verify, args=arguments, daemon=True)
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


def _verify(
    answer: Connection, cluster: Cluster, old: Policy | None, new: Policy, earlier: Collection[str]
) -> None:
    os.nice(5)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        found = findings(cluster, old, new, PLAN, earlier)
    except Exception as error:
        found = Findings(unknown=(f"everything, as the verification failed: {error}",))
    with suppress(BrokenPipeError):
        answer.send(found)


def _end_with_parent() -> None:
    """A parent that is killed cannot stop it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def findings(
    cluster: Cluster,
    old: Policy | None,
    new: Policy,
    words: Vocabulary = PLAN,
    earlier: Collection[str] = (),
) -> Findings:
    from apportion.sim.verification.rollout import FIRST, REVERT, newly_broken
    from apportion.sim.verification.verify import verify

    if old is None:
        found = verify(cluster, new, time_limit=TIME_LIMIT, words=words)
    else:
        found = newly_broken(cluster, old, new, TIME_LIMIT, words, earlier)
    refuted, unknown = (
        [each for each in found.results if each.verdict == verdict and not each.accepted]
        for verdict in ("refuted", "unknown")
    )
    names = [*new.accept, *names_to_accept(refuted, old.accept if old else ())]
    changes = [each.message for each in found.changes or ()]
    summary = [f"Changes: {_first_of(changes)}."] if changes else []
    return Findings(
        _digest(refuted),
        _digest(unknown),
        tuple(merged_remarks(found.warnings, names_in(cluster, new))),
        f"accept: {json.dumps(names, ensure_ascii=False)}" if refuted else "",
        (*summary, *(note for note in found.notes if note in (FIRST, REVERT))),
        claims_nothing=not found.results,
    )


def _first_of(changes: Sequence[str]) -> str:
    more = [f"and {len(changes) - _MOST_LINES:,} more"] if changes[_MOST_LINES:] else []
    return "; ".join([*changes[:_MOST_LINES], *more])


def _digest(results: Sequence[Result]) -> tuple[str, ...]:
    shown = equal_results(results)[:_MOST_LINES]
    lines = [
        f"{show_names([name_of(each) for each in group], most=1)} ({group[0].message})."
        + (f" Fix: {fix}." if (fix := group[0].fix) else "")
        for group in shown
    ]
    if left := len(results) - sum(map(len, shown)):
        lines.append(f"And {left:,} more, which `apportion verify` lists.")
    return tuple(lines)
