"""Keeps the marks in the cluster equal to the nodes that the leader wants held."""

import logging
import threading
import time
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from apportion.adapters.kubeapi import ApiError, KubeError
from apportion.service.kube.effects.hold_marks import HoldMarks

_LINGER = 2.0  # Another scheduler must see our bind before it sees the node open.
_LONGEST_WAIT = 10.0
_IDLE = 0.5
_PROBE_PAUSES = (0.0, 0.02, 0.1, 0.3, 1.0)  # Admission learns of the list through a watch.
_READ_LIST_EVERY, _READ_TAINTS_EVERY = 10, 600
_TAINTS_AT_ONCE = 8
_log = logging.getLogger(__name__)


class HoldWriter:
    """It writes nothing before the first `want`, so an earlier leader's holds stand until then.

    Where admission refuses binds, the taint only steers other schedulers elsewhere, and does no
    harm if it is left behind. Where admission does not, the taint is what keeps them out.
    """

    def __init__(self, marks: HoldMarks, leads: Callable[[], bool]) -> None:
        self._marks, self._leads = marks, leads
        self._changed = threading.Condition()
        self._wanted: frozenset[str] | None = None
        self._lingering: dict[str, float] = {}
        self._held: frozenset[str] = frozenset()  # As far as the roles allow.
        self._woken, self._closed = threading.Event(), False
        # The rest is the writing thread's alone.
        self._listed: frozenset[str] = frozenset()
        self._tainted: dict[str, str] = {}
        self._is_enforced = True
        self._read_list_at = self._read_taints_at = 0.0
        self._complaints: set[str] = set()
        threading.Thread(target=self._run, name="holds", daemon=True).start()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def want(self, nodes: frozenset[str]) -> None:
        with self._changed:
            if nodes != self._wanted:
                left = (self._wanted or nodes) - nodes
                self._lingering |= dict.fromkeys(left, time.monotonic() + _LINGER)
                self._wanted = nodes
                self._changed.notify_all()
                self._woken.set()

    def wait_until_held(self, nodes: Set[str]) -> bool:
        def is_wanted() -> bool:
            return not self._closed and nodes <= (self._wanted or frozenset())

        with self._changed:
            self._changed.wait_for(lambda: nodes <= self._held or not is_wanted(), _LONGEST_WAIT)
            return nodes <= self._held and is_wanted()

    def _run(self) -> None:
        while not self._closed:
            self._woken.wait(_IDLE)
            self._woken.clear()
            if self._wanted is not None and self._leads():
                try:
                    self._reconcile(self._due())
                except Exception:
                    _log.exception("cannot hold nodes; please report this")
                    time.sleep(_LONGEST_WAIT)

    def _due(self) -> frozenset[str]:
        with self._changed:
            now = time.monotonic()
            self._lingering = {node: end for node, end in self._lingering.items() if end > now}
            nodes = frozenset(self._lingering).union(self._wanted or ())
            self._held &= nodes
            return nodes

    def _reconcile(self, nodes: frozenset[str]) -> None:
        """A node is listed for as long as it is tainted, so the list says what to clean up."""
        self._try("read the held nodes", self._read)
        self._list(self._listed | nodes)
        if fresh := nodes - self._held:
            self._is_enforced = self._is_closed(min(fresh))
            if self._is_enforced:
                self._confirm(nodes)
        effect = "PreferNoSchedule" if self._is_enforced else "NoSchedule"
        effects = dict.fromkeys(self._tainted) | dict.fromkeys(nodes, effect)
        changes = {node: new for node, new in effects.items() if new != self._tainted.get(node)}
        with ThreadPoolExecutor(_TAINTS_AT_ONCE, "taint") as pool:
            answers = list(pool.map(self._taint, changes, changes.values()))
        unanswered = {node for node, answer in zip(changes, answers, strict=True) if not answer}
        self._confirm(nodes - unanswered)
        self._list(nodes)

    def _confirm(self, nodes: frozenset[str]) -> None:
        with self._changed:
            self._held |= nodes
            self._changed.notify_all()

    def _read(self) -> None:
        """Finds what an earlier leader left, and what a deposed one wrote late."""
        if (now := time.monotonic()) >= self._read_list_at:
            self._read_list_at = now + _READ_LIST_EVERY
            if (listed := self._marks.listed()) != self._listed:
                self._listed, self._read_taints_at = listed, 0
        if now >= self._read_taints_at:
            self._tainted = self._marks.tainted()
            self._read_taints_at = now + _READ_TAINTS_EVERY

    def _list(self, nodes: frozenset[str]) -> None:
        write = partial(self._marks.list_only, nodes)
        if nodes != self._listed and self._try("list the held nodes", write):
            self._listed = nodes

    def _is_closed(self, node: str) -> bool:
        for pause in _PROBE_PAUSES:
            time.sleep(pause)
            try:
                if self._marks.is_closed(node):
                    return True
            except KubeError:
                return False
        self._complain(
            "no admission policy keeps other schedulers off held nodes, so a pod that tolerates"
            " every taint can take their room: apply the one in deploy/"
        )
        return False

    def _taint(self, node: str, effect: str | None) -> bool:
        if not self._try("taint a held node", partial(self._marks.taint, node, effect)):
            return False
        if effect:
            self._tainted[node] = effect
        else:
            del self._tainted[node]
        return True

    def _try(self, what: str, step: Callable[[], None]) -> bool:
        """False if it should be tried again. Roles that lack a right must not end preemption."""
        if not self._leads():
            return False
        try:
            step()
        except KubeError as error:
            status = error.status if isinstance(error, ApiError) else None
            if status != 409:
                self._complain(f"cannot {what}: {error}", f"{what} {status}")
            return status in (403, 422)
        return True

    def _complain(self, message: str, kind: str = "") -> None:
        if (kind or message) not in self._complaints:
            self._complaints.add(kind or message)
            _log.warning("%s", message)
