"""The one thread that leads: it runs requests in batches, and answers each once it is stored."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from apportion.adapters.ledger import Ledger
from apportion.adapters.ledger.store import HEARTBEAT_SECONDS
from apportion.core.ledger.journal import Replica
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError, StoreError
from apportion.service.server.clock import Clock
from apportion.service.server.errors import RequestError
from apportion.service.server.leader.fair_queue import FairQueue
from apportion.service.server.leader.server_state import ServerState
from apportion.spec.errors import InputError

PATIENCE = 10.0  # Seconds for which a request waits for the ledger.

_Answer = TypeVar("_Answer")
_Operation = tuple[Callable[[ServerState], Any], Future[Any]]
_BATCH_SECONDS = 0.05
_POLL_SECONDS = 0.25
_log = logging.getLogger(__name__)


class Hooks(Protocol):
    """What the leader's thread does besides requests. All but `stored` run within a batch."""

    def begin(self, server: ServerState) -> None:
        """As this server starts to lead."""

    def tick(self, server: ServerState) -> None:
        """Once a second."""

    def close_batch(self, server: ServerState) -> None:
        """After the requests of each batch."""

    def stored(self, server: ServerState) -> None:
        """Once a batch is durable."""


class LeaderThread:
    def __init__(self, ledger: Ledger, clock: Clock, lease_seconds: int, hooks: Hooks) -> None:
        self._ledger, self._clock, self._hooks = ledger, clock, hooks
        self._lease_seconds = lease_seconds
        self._operations: FairQueue[_Operation] = FairQueue()
        self._running: list[Future[Any]] = []
        self._stopped = threading.Event()
        self._replica: Replica | None = None
        self._epoch: int | None = None
        self._leader: Leader | None = None
        self._trouble: str | None = None
        self._beat_at, self._ticked_at = 0.0, 0
        self.server: ServerState | None = None  # Other threads may only look up a token in it.
        self.settled = threading.Event()  # It has led, or found that it cannot yet.

    def backlog(self, caller: str) -> int:
        return self._operations.length(caller)

    def leading(self) -> ServerState:
        """Raises RequestError unless this server leads, and its ledger answers."""
        if (server := self.server) is None or self._clock() > self._beat_at + PATIENCE:
            raise self._refusal()
        return server

    def ask(self, caller: str, operation: Callable[[ServerState], _Answer]) -> Future[_Answer]:
        self.leading()
        answer: Future[_Answer] = Future()
        self._operations.put(caller, (operation, answer))
        return answer

    def stop(self) -> None:
        self._stopped.set()

    def run(self) -> None:
        """Returns when stopped. Raises InputError for a ledger that cannot be used at all."""
        while not self._stopped.is_set():
            try:
                if server := self._become_leader():
                    self._lead(server)
                self._trouble = None
            except DeposedError:
                _log.warning("another server has taken over; this one stands by")
                self._replica = self._epoch = self._leader = self._trouble = None
            except StoreError as error:
                if self._trouble is None:
                    _log.error("the ledger fails, so requests get 503 until it works: %s", error)
                self._trouble = str(error)
            finally:
                self.server = None
                self.settled.set()
                self._refuse_all()
            self._stopped.wait(_POLL_SECONDS)

    def _refusal(self) -> RequestError:
        if self._epoch is None and self._trouble is None:
            return RequestError("standby", "this server stands by, and another leads")
        return RequestError("unavailable", "the ledger is full or out of reach; try again")

    def _refuse_all(self) -> None:
        while self._next_operation():
            pass
        while self._running:
            self._running.pop().set_exception(self._refusal())

    def _become_leader(self) -> ServerState | None:
        if self._leader:
            self._leader.reload(int(self._clock()))
        else:
            replica = self._replica = self._replica or Replica(self._ledger)
            replica.catch_up()
            self._epoch = self._epoch or self._ledger.claim()
            if self._epoch is None:
                return None
            self._leader = self._new_leader(replica, self._epoch)
        return ServerState(self._leader, int(self._clock()))

    def _new_leader(self, replica: Replica, epoch: int) -> Leader:
        replica.catch_up()
        books, seconds = replica.books, self._lease_seconds
        if books.leased() and books.lease_seconds > seconds:
            seconds = books.lease_seconds
            _log.warning("running tasks hold leases of %d s, so --lease is not heeded", seconds)
        self._clock.catch_up(books.cluster_of({}).observed)
        return Leader(self._ledger, int(self._clock()), seconds, epoch=epoch, replica=replica)

    def _lead(self, server: ServerState) -> None:
        with server.leader.batch():
            self._hooks.begin(server)
            server.store()
        self._beat(server)
        self.server, self._trouble = server, None
        self.settled.set()
        _log.info("this server leads, in epoch %d", server.leader.epoch)
        self._hooks.stored(server)
        while not self._stopped.is_set():
            self._operations.wait(_POLL_SECONDS)
            if self._clock() >= self._beat_at + HEARTBEAT_SECONDS:
                self._beat(server)
            results = self._run_batch(server)
            self._hooks.stored(server)
            answers, self._running = self._running, []
            for answer, (value, error) in zip(answers, results, strict=True):
                answer.set_exception(error) if error else answer.set_result(value)

    def _beat(self, server: ServerState) -> None:
        if not self._ledger.heartbeat(server.leader.epoch):
            raise DeposedError
        self._beat_at = self._clock()

    def _next_operation(self) -> Callable[[ServerState], Any] | None:
        while taken := self._operations.take():
            operation, answer = taken
            if answer.set_running_or_notify_cancel():
                self._running.append(answer)
                return operation
        return None

    def _run_batch(self, server: ServerState) -> list[tuple[Any, Exception | None]]:
        began, results = self._clock(), []
        with server.leader.batch():
            while self._clock() < began + _BATCH_SECONDS and (operation := self._next_operation()):
                # Read anew: a lease must not count from before its holder asked for it.
                server.now = int(self._clock())
                results.append(_attempt(operation, server))
            server.now = int(self._clock())
            if server.now != self._ticked_at:
                self._ticked_at = server.now
                _attempt(self._hooks.tick, server)
            _attempt(self._hooks.close_batch, server)
            server.store()
        return results


def _attempt(
    operation: Callable[[ServerState], Any], server: ServerState
) -> tuple[Any, Exception | None]:
    """One request's fault must not stop the leases of the whole cluster."""
    try:
        return operation(server), None
    except (RequestError, InputError) as error:
        return None, error
    except (StoreError, DeposedError):
        raise
    except Exception:
        _log.exception("a request failed; please report this")
        return None, RequestError("internal", "the server has a fault, which is in its log")
