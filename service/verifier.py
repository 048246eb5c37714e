"""Verifies a policy in a process of its own, where it cannot hold up the cycle."""

import json
import multiprocessing
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from multiprocessing.connection import Connection
from typing import NamedTuple

from apportion.service.children import start_deaf_to_ctrl_c
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import Result, name_of
from apportion.spec.output.vocabulary import PLAN, Vocabulary

TIME_LIMIT = 60.0
LONGEST = 3 * TIME_LIMIT

_MOST_LINES = 3
_MOST_NAMES = 5  # Of one property. For more, `accept` gets a wildcard.


class Findings(NamedTuple):
    """A few lines on the results that are neither proved nor accepted."""

    refuted: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    accept: str = ""  # The line with which the policy would accept all that is refuted.

    @property
    def is_proved(self) -> bool:
        return not (self.refuted or self.unknown)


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


def findings(
    cluster: Cluster, old: Policy | None, new: Policy, words: Vocabulary = PLAN
) -> Findings:
    from apportion.sim.verification.rollout import newly_broken
    from apportion.sim.verification.verify import verify

    if old is None:
        found = verify(cluster, new, time_limit=TIME_LIMIT, words=words)
    else:
        found = newly_broken(cluster, old, new, TIME_LIMIT, words)
    refuted, unknown = (
        [each for each in found.results if each.verdict == verdict and not each.accepted]
        for verdict in ("refuted", "unknown")
    )
    names = [*new.accept, *_to_accept(refuted, old.accept if old else ())]
    accept = f"accept: {json.dumps(names, ensure_ascii=False)}" if refuted else ""
    return Findings(_digest(refuted), _digest(unknown), found.warnings, accept)


def _digest(results: Sequence[Result]) -> tuple[str, ...]:
    """Results that say the same share a line, and the properties take turns."""
    alike: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for each in results:
        alike[each.property][each.message].append(each)
    turns = zip_longest(*(by_message.values() for by_message in alike.values()))
    shown = list(filter(None, chain.from_iterable(turns)))[:_MOST_LINES]
    lines = [
        f"{show_names([name_of(each) for each in group], most=1)} ({group[0].message})."
        + (f" Fix: {fix}." if (fix := group[0].fix) else "")
        for group in shown
    ]
    if left := len(results) - sum(map(len, shown)):
        lines.append(f"And {left:,} more, which `apportion verify` lists.")
    return tuple(lines)


def _to_accept(refuted: Sequence[Result], spent: Sequence[str]) -> Iterator[str]:
    by_property = defaultdict(list)
    for each in refuted:
        by_property[each.property].append(name_of(each))
    for kind, names in by_property.items():
        for name in names if len(names) <= _MOST_NAMES else [f"{kind}:*"]:
            stars = ""
            while name + stars in spent:  # What the old policy lists accepts no further change.
                stars += "*"
            yield name + stars
