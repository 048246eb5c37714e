"""Sends binds and evictions, many at once, while the next cycle runs."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.kubernetes.decoding.objects import Pod
from apportion.adapters.kubernetes.served import read_served
from apportion.service.kube.effects.owners import KINDS
from apportion.service.kube.effects.requeueing import Requeueing
from apportion.service.kube.effects.suspension import Suspension
from apportion.service.kube.writes import Note, Ref, Writer

BINDS_AT_ONCE = 16

_OTHERS_AT_ONCE = 4
_PAUSE = 1.0
_ATTEMPTS = 3
_GONE_OR_TAKEN = (404, 409)
_log = logging.getLogger(__name__)


class Bind(NamedTuple):
    pod: Ref
    node: str
    note: Note  # For when it is done.


class Stop(NamedTuple):
    pod: Ref
    grace: int
    note: Note
    forced: bool = False  # No disruption budget holds it back.
    ends: bool = False  # Its job is not meant to return.
    for_job: str = ""  # The unit that it makes room for.
    owner: str = ""  # Kind/name.
    going: frozenset[str] = frozenset()  # All that may go with it, if its owner has no other pod.
    has_budget: bool = False


class Receipt(NamedTuple):
    """`done` includes a pod that is gone, or that somebody else has bound: the watch will tell."""

    order: Bind | Stop
    result: Literal["done", "refused", "dropped"]
    cause: str = ""


class Binder:
    """Each order gets exactly one receipt, while this replica leads and there is no `fault`."""

    def __init__(
        self,
        client: Client,
        writer: Writer,
        *,
        leads: Callable[[], bool],
        has_node: Callable[[str], bool],
        wake: Callable[[], None],
        announce: Callable[[Note], None],
    ) -> None:
        self.receipts: deque[Receipt] = deque()
        self._client, self._writer = client, writer
        self._leads, self._has_node, self._wake, self._announce = leads, has_node, wake, announce
        self._binders = ThreadPoolExecutor(BINDS_AT_ONCE, "bind")
        self._runners = ThreadPoolExecutor(_OTHERS_AT_ONCE, "write")
        self._lock = threading.Lock()
        self.backlog = 0  # Orders without a receipt.
        self.fault: Exception | None = None  # One that was not foreseen.
        self._requeueing = Requeueing(client, writer, leads=leads, announce=announce)

    def start(self) -> None:
        """Begins to resume what it, or an earlier leader, has suspended."""
        run = partial(self._guarded, self._requeueing.run)
        threading.Thread(target=run, name="requeue", daemon=True).start()

    def close(self) -> None:
        self._requeueing.close()
        self._runners.shutdown(wait=False, cancel_futures=True)
        self._binders.shutdown(wait=False, cancel_futures=True)

    def bind(self, job: Sequence[Bind]) -> None:
        self._count(len(job))
        if len(job) == 1:
            self._binders.submit(self._guarded, self._bind, job[0])
        else:
            self._runners.submit(self._guarded, self._bind_gang, job)

    def stop(
        self,
        victims: Sequence[Stop],
        ready: Iterable[Callable[[], bool]] = (),
        *,
        all_or_none: bool = True,
    ) -> None:
        """Nothing is written unless each of `ready`, which may block, says yes."""
        self._count(len(victims))
        self._runners.submit(self._guarded, self._stop_all, victims, ready, all_or_none)

    def patch(self, path: str, body: Mapping[str, object]) -> None:
        """One that names the version it was made for. The watch tells what became of it."""
        self._runners.submit(self._guarded, self._patch, path, body)

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self.fault = error
            self._wake()

    def _bind_gang(self, members: Sequence[Bind]) -> None:
        """A dry run first, so that a member that is sure to be refused strands none of the rest."""
        causes = list(self._binders.map(self._objection, members))
        is_refused = any(causes)
        for member, cause in zip(members, causes, strict=True):
            if is_refused:
                self._report(member, "refused" if cause else "dropped", cause)
            else:
                self._binders.submit(self._guarded, self._bind, member)

    def _objection(self, bind: Bind) -> str:
        if not self._has_node(bind.node):
            return f"the node {bind.node} is gone"
        return self._try(lambda: self._writer.bind(bind.pod, bind.node, dry_run=True), ())

    def _bind(self, bind: Bind) -> None:
        """The room is given back only once it is known that the pod is not bound."""
        doubts, cause = 0, f"the node {bind.node} is gone"
        while self._leads() and doubts < _ATTEMPTS and self._has_node(bind.node):
            try:
                self._writer.bind(bind.pod, bind.node)
            except KubeError as error:
                cause = str(error)
                is_clear = not getattr(error, "may_have_written", False)
                if is_clear and not doubts and _status(error) not in _GONE_OR_TAKEN:
                    return self._report(bind, "refused", cause)
                doubts += 1
                if _status(error) in _GONE_OR_TAKEN:
                    break
                time.sleep(_PAUSE * doubts)
            else:
                self._announce(bind.note)
                return self._report(bind, "done")
        if not doubts or self._still_waits(bind):
            return self._report(bind, "refused", cause)
        return self._report(bind, "done")

    def _still_waits(self, bind: Bind) -> bool:
        if (pod := self._look_up(bind.pod)) and pod.spec.node_name == bind.node:
            self._announce(bind.note)
        return pod is not None and not pod.spec.node_name

    def _still_runs(self, victim: Stop) -> bool:
        """A failed eviction may have been made all the same, and the watch may be behind."""
        pod = self._look_up(victim.pod)
        return pod is not None and not pod.metadata.deletion_timestamp

    def _look_up(self, ref: Ref) -> Pod | None:
        """Asks until it is answered. None if the pod is gone."""
        while self._leads():
            try:
                raw = msgspec.Raw(self._client.request("GET", ref.path()))
            except KubeError as error:
                if _status(error) == 404:
                    break
                time.sleep(_PAUSE)
            else:
                pod = read_served(Pod, raw).body
                return pod if isinstance(pod, Pod) and pod.metadata.uid == ref.uid else None
        return None

    def _stop_all(
        self, victims: Sequence[Stop], ready: Iterable[Callable[[], bool]], all_or_none: bool
    ) -> None:
        """A dry run reserves nothing, so even after one the evictions can stop half-way."""
        tracking, done = self._requeueing.tracking, set[Ref]()
        is_ready = all(check() for check in ready)
        refused = self._objections(victims, all_or_none) if is_ready else {}
        try:
            if is_ready and not (refused and all_or_none):
                self._carry_out(victims, all_or_none, done, refused)
        finally:
            pods = {victim.pod for victim in victims}
            tracking.settle(pods, left_running=pods - done)
        for victim in victims:
            if victim.pod not in done:
                cause = refused.get(victim.pod, "")
                self._report(victim, "refused" if cause else "dropped", cause)

    def _objections(self, victims: Sequence[Stop], all_or_none: bool) -> dict[Ref, str]:
        refused = {}
        for victim in victims if len(victims) > 1 or _is_of(victims[0], KINDS) else ():
            if not victim.forced and (cause := self._evict(victim, dry_run=True)):
                refused[victim.pod] = cause
                if all_or_none:
                    break
        return refused

    def _carry_out(
        self, victims: Sequence[Stop], all_or_none: bool, done: set[Ref], refused: dict[Ref, str]
    ) -> None:
        """A suspension asks no budget, so the pods that have one are evicted before it."""

        def stop_each(stops: Iterable[Stop]) -> None:
            for victim in stops:
                if victim.pod not in done and victim.pod not in refused:
                    if refused and all_or_none:
                        return
                    cause, note = self._stop(victim)
                    if cause and self._still_runs(victim):
                        refused[victim.pod] = cause
                    else:
                        done.add(victim.pod)
                        self._announce(note)
                        self._report(victim, "done")

        plans = [] if refused else self._suspensions(victims)
        covered = {name for plan, _ in plans for name in plan.pods}
        blameless = [
            victim.note
            for victim in victims
            if _is_of(victim, ("Job",)) and victim.pod not in refused
            if not victim.ends or victim.pod.name in covered
        ]
        if self._leads():
            list(self._binders.map(self._requeueing.tracking.untrack, blameless))
        stop_each(
            v for v in victims if not v.forced and (v.has_budget or v.pod.name not in covered)
        )
        suspended: set[str] = set()
        for plan, victim in () if refused else plans:
            suspended |= plan.pods if self._suspend(plan, victim) else set()
        # A controller would give each pod all its own grace, so they are stopped all the same.
        left = (v._replace(forced=True) if v.pod.name in suspended else v for v in victims)
        # The forced go last, or they could use up what a budget allows the others.
        stop_each(sorted(left, key=lambda victim: victim.forced))

    def _suspensions(self, victims: Sequence[Stop]) -> list[tuple[Suspension, Stop]]:
        plans, asked, covered = [], set[tuple[str, str]](), set[str]()
        for victim in victims:
            name = victim.pod.name
            owner = name.partition("/")[0], victim.owner
            if (
                victim.going
                and _is_of(victim, KINDS)
                and owner not in asked
                and name not in covered
            ):
                asked.add(owner)
                try:
                    find = self._requeueing.suspensions.plan
                    if plan := find(victim.pod, victim.going, ends=victim.ends):
                        plans.append((plan, victim))
                        covered |= plan.pods
                except KubeError as error:
                    _log.warning("cannot read the owner of %s: %s", name, error)
        return plans

    def _suspend(self, plan: Suspension, victim: Stop) -> bool:
        try:
            return self._leads() and self._requeueing.suspensions.suspend(plan, victim.note)
        except KubeError as error:
            _log.warning("cannot suspend the owner of %s: %s", victim.pod.name, error)
            return False

    def _stop(self, victim: Stop) -> tuple[str, Note]:
        """Why it failed, if it did, and what to announce if it did not."""
        try:
            return self._evict(victim, raising=victim.forced), victim.note
        except ApiError as error:
            is_budget = "DisruptionBudget" in error.causes or "DisruptionBudget" in error.message
            why = "despite its disruption budget" if is_budget else f"as eviction failed ({error})"
            note = victim.note._replace(message=f"{victim.note.message}; deleted {why}")
        if cause := self._try(lambda: self._writer.mark_disrupted(note), _GONE_OR_TAKEN):
            _log.warning("cannot mark %s as disrupted: %s", victim.pod.name, cause)
        cause = self._try(lambda: self._writer.delete(victim.pod, victim.grace), _GONE_OR_TAKEN)
        return cause, note

    def _evict(self, victim: Stop, *, dry_run: bool = False, raising: bool = False) -> str:
        # A budget says 429, or 500 if there are several. The fence says 403, and is obeyed.
        return self._try(
            lambda: self._writer.evict(victim.pod, victim.grace, dry_run=dry_run),
            _GONE_OR_TAKEN,
            (429, 500) if raising else (),
        )

    def _patch(self, path: str, body: Mapping[str, object]) -> None:
        if cause := self._try(lambda: self._writer.patch(path, body), _GONE_OR_TAKEN):
            _log.warning("cannot patch %s: %s", path, cause)

    def _try(
        self, write: Callable[[], None], harmless: Sequence[int], raised: Sequence[int] = ()
    ) -> str:
        """For a write that may be sent twice. Returns why it failed, or nothing."""
        cause = "this replica leads no more"
        for attempt in range(_ATTEMPTS):
            time.sleep(_PAUSE * attempt)
            if not self._leads():
                break
            try:
                write()
            except ApiError as error:
                if error.status in raised:
                    raise
                return "" if error.status in harmless else str(error)
            except KubeError as error:
                cause = str(error)
            else:
                return ""
        return cause

    def _report(
        self, order: Bind | Stop, result: Literal["done", "refused", "dropped"], cause: str = ""
    ) -> None:
        self.receipts.append(Receipt(order, result, cause))
        self._count(-1)
        if result != "done":  # Otherwise the watch will.
            self._wake()

    def _count(self, orders: int) -> None:
        with self._lock:
            self.backlog += orders


def _is_of(victim: Stop, kinds: Container[str]) -> bool:
    return victim.owner.partition("/")[0] in kinds


def _status(error: KubeError) -> int | None:
    return error.status if isinstance(error, ApiError) else None
