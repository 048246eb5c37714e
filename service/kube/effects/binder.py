"""Sends binds and evictions, many at once, while the next cycle runs."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import msgspec

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.kubernetes.decoding.objects import Pod
from apportion.adapters.kubernetes.served import read_served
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

    def close(self) -> None:
        self._runners.shutdown(wait=False, cancel_futures=True)
        self._binders.shutdown(wait=False, cancel_futures=True)

    def bind(self, job: Sequence[Bind]) -> None:
        self._count(len(job))
        if len(job) == 1:
            self._binders.submit(self._guarded, self._bind, job[0])
        else:
            self._runners.submit(self._guarded, self._bind_gang, job)

    def stop(self, victims: Sequence[Stop]) -> None:
        """Pods of which it is no use to stop only some."""
        self._count(len(victims))
        self._runners.submit(self._guarded, self._stop_all, victims)

    def select_node(self, claim: Ref, version: str, node: str) -> None:
        self._runners.submit(self._guarded, self._select_node, claim, version, node)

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

    def _stop_all(self, victims: Sequence[Stop]) -> None:
        """A dry run reserves nothing, so even after one the evictions can stop half-way."""
        # The forced go last, or they could use up what a budget allows the others.
        refused, cause, left = None, "", deque(sorted(victims, key=lambda victim: victim.forced))
        for victim in victims if len(victims) > 1 else ():
            if not victim.forced and (cause := self._evict(victim, dry_run=True)):
                refused = victim
                break
        while left and not refused:
            cause, note = self._stop(left[0])
            if cause and self._still_runs(left[0]):
                refused = left[0]
            else:
                self._announce(note)
                self._report(left.popleft(), "done")
        for victim in left:
            self._report(victim, "refused" if victim is refused else "dropped", cause)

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

    def _select_node(self, claim: Ref, version: str, node: str) -> None:
        if cause := self._try(lambda: self._writer.select_node(claim, version, node), (404, 409)):
            _log.warning("cannot select a node for the claim %s: %s", claim.name, cause)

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


def _status(error: KubeError) -> int | None:
    return error.status if isinstance(error, ApiError) else None
