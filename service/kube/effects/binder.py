"""Sends binds and evictions, many at once, while the next cycle runs."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, NamedTuple

from apportion.adapters.kubeapi import Client, KubeError
from apportion.service.kube.retrying import ATTEMPTS, GONE_OR_TAKEN, PAUSE, Requests, status_of
from apportion.service.kube.stops.resumer import Resumer
from apportion.service.kube.stops.set_aside import SetAside
from apportion.service.kube.stops.stopper import Stop, Stopper
from apportion.service.kube.writes import Note, Ref, Writer

BINDS_AT_ONCE = 16

_OTHERS_AT_ONCE = 4
_log = logging.getLogger(__name__)


class Bind(NamedTuple):
    pod: Ref
    node: str
    note: Note  # For when it is done.
    is_trial: bool = False  # It is only ever a dry run.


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
        self._requests, self._writer = Requests(client, leads), writer
        self._leads, self._has_node, self._wake, self._announce = leads, has_node, wake, announce
        self._binders = ThreadPoolExecutor(BINDS_AT_ONCE, "bind")
        self._runners = ThreadPoolExecutor(_OTHERS_AT_ONCE, "write")
        self._asides = ThreadPoolExecutor(1, "aside")  # However many, they delay no other write.
        self._lock = threading.Lock()
        self.backlog = 0  # Orders without a receipt.
        self.fault: Exception | None = None  # One that was not foreseen.
        self._stopper = stopper = Stopper(
            client, writer, self._binders, leads=leads, announce=announce
        )
        self.suspensions = stopper.suspensions
        self._resumer = Resumer(stopper.suspensions, stopper.tracking, leads)

    def start(self) -> None:
        """Begins to resume what it, or an earlier leader, has suspended."""
        run = partial(self._guarded, self._resumer.run)
        threading.Thread(target=run, name="resume", daemon=True).start()

    def close(self) -> None:
        self._resumer.close()
        self._asides.shutdown(wait=False, cancel_futures=True)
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

    def could_bind(self, job: Sequence[Bind]) -> bool:
        """A check for `stop`, by a dry run. A refusal gets a receipt, as that of a bind does."""
        causes = list(self._binders.map(self._objection, job))
        for member, cause in zip(job, causes, strict=True):
            if cause:
                self._count(1)
                self._report(member, "refused", cause)
        return not any(causes)

    def set_aside(self, order: SetAside) -> None:
        self._asides.submit(self._guarded, order.carry_out, self.suspensions)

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
        return self._requests.send(lambda: self._writer.bind(bind.pod, bind.node, dry_run=True), ())

    def _bind(self, bind: Bind) -> None:
        """The room is given back only once it is known that the pod is not bound."""
        doubts, cause = 0, f"the node {bind.node} is gone"
        while self._leads() and doubts < ATTEMPTS and self._has_node(bind.node):
            try:
                self._writer.bind(bind.pod, bind.node)
            except KubeError as error:
                cause = str(error)
                is_clear = not getattr(error, "may_have_written", False)
                if is_clear and not doubts and status_of(error) not in GONE_OR_TAKEN:
                    return self._report(bind, "refused", cause)
                doubts += 1
                if status_of(error) in GONE_OR_TAKEN:
                    break
                time.sleep(PAUSE * doubts)
            else:
                self._announce(bind.note)
                return self._report(bind, "done")
        if not doubts or self._still_waits(bind):
            return self._report(bind, "refused", cause)
        return self._report(bind, "done")

    def _still_waits(self, bind: Bind) -> bool:
        if (pod := self._requests.look_up(bind.pod)) and pod.spec.node_name == bind.node:
            self._announce(bind.note)
        return pod is not None and not pod.spec.node_name

    def _stop_all(
        self, victims: Sequence[Stop], ready: Iterable[Callable[[], bool]], all_or_none: bool
    ) -> None:
        left = {victim.pod: "" for victim in victims}
        if all(check() for check in ready):
            left = self._stopper.stop(victims, all_or_none=all_or_none)
        for victim in victims:
            if (cause := left.get(victim.pod)) is None:
                self._report(victim, "done")
            else:
                self._report(victim, "refused" if cause else "dropped", cause)

    def _patch(self, path: str, body: Mapping[str, object]) -> None:
        if cause := self._requests.send(lambda: self._writer.patch(path, body), GONE_OR_TAKEN):
            _log.warning("cannot patch %s: %s", path, cause)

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
