"""Follows what the cluster's scheduler does with each pod, and adds up the cases."""

import logging
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from apportion.service.kube.shadow.buffer import PodUpdate
from apportion.service.kube.shadow.cases import Assignment, Case, Victim
from apportion.service.kube.shadow.report import Comparison, Tallies
from apportion.service.kube.shadow.text import describe
from apportion.service.kube.writes import Ref
from apportion.service.metrics import MOST_TENANTS, OTHER
from apportion.spec.model.policy import Policy

MOST_DIFFERENCES = 200  # Of those that wait, and as many of those that are settled.

_CLAIMED_WITHIN = 60.0  # A nomination comes within moments of its victims, before or after.
_log = logging.getLogger(__name__)


class _ClusterVictim(NamedTuple):
    """A victim of the cluster. Nothing on it says for which pod it goes."""

    victim: Victim
    node: str
    priority: int
    at: float
    cycle: int
    judged: bool  # Whether the state just before it was.


class CaseTracker:
    def __init__(self, victim: Callable[[Ref, float], Victim]) -> None:
        self.cases: dict[Ref, Case] = {}
        self.policy = Policy()
        self.cycle = 0
        self.unjudged = self.cluster_victims = 0
        self.held_back_gpus = 0  # Of running pods that apportion would have kept waiting.
        self._held_back: dict[Ref, int] = {}
        self._victim = victim
        self._marked: set[Ref] = set()
        self._unclaimed: deque[_ClusterVictim] = deque()
        self._nominees: dict[Ref, tuple[str, float]] = {}  # To which node, and since when.
        self._tenants: dict[str, Tallies] = {}
        self._differences: deque[Comparison] = deque(maxlen=MOST_DIFFERENCES)

    def needs_a_cycle(self, pod: PodUpdate) -> bool:
        """Whether apportion must have its say before it learns of this."""
        if self._is_new_victim(pod):
            return any(each.is_open for each in self.cases.values())
        case = self.cases.get(pod.ref)
        return case is not None and case.is_open and bool(pod.nominated or not pod.waits)

    def see(self, pod: PodUpdate, at: float, *, judged: bool) -> None:
        """`judged` is False if a cycle was needed first, and none was run."""
        while self._unclaimed and self._unclaimed[0].at < at - _CLAIMED_WITHIN:
            self._unclaimed.popleft()
        if self._is_new_victim(pod):
            self._mark(pod, at, judged)
        if pod.gone:
            self.held_back_gpus -= self._held_back.pop(pod.ref, 0)
        if pod.deleted:
            self._marked.discard(pod.ref)
        if (case := self.cases.get(pod.ref)) is None:
            if pod.waits:
                self.cases[pod.ref] = Case(pod.ref, pod.priority, at, missed=bool(pod.nominated))
            return
        if node := pod.node or pod.nominated:
            case.missed |= case.is_open and not judged
            self._give_room(case, node, at)
        else:
            self._nominees.pop(pod.ref, None)
        if not pod.waits:
            if pod.node and not pod.gone and case.is_judged and case.result == "cluster_only":
                self._held_back[pod.ref] = case.gpus
                self.held_back_gpus += case.gpus
            self._settle(case, at)

    def relist(self, pods: list[PodUpdate], at: float, is_new: Callable[[Ref], bool]) -> None:
        """What happened in a gap of the watch has no time and no order, so it is not judged."""
        self._marked = {pod.ref for pod in pods if pod.preempted}
        present = {pod.ref for pod in pods if not pod.gone}
        for ref in self._held_back.keys() - present:
            self.held_back_gpus -= self._held_back.pop(ref)
        for pod in pods:
            if case := self.cases.get(pod.ref):
                case.missed |= case.cluster is None and bool(pod.node or pod.nominated)
            elif pod.node and is_new(pod.ref):
                self.unjudged += 1
            self.see(pod, at, judged=True)
        for ref in self.cases.keys() - present:
            case = self.cases[ref]
            case.missed |= case.cluster is None
            self._settle(case, at)

    def review(self, now: float) -> tuple[dict[str, Tallies], tuple[Comparison, ...]]:
        """Copies, with the pods that still wait. It logs those that have come to differ."""
        tenants = {name: Tallies.of([each]) for name, each in self._tenants.items()}
        differences = []
        for case in self.cases.values():
            if case.is_judged:
                pod = case.compared(now, waiting=True)
                label = self._label(pod.tenant)
                if label not in tenants:
                    tenants[label] = Tallies()
                tenants[label].waiting[pod.result].count(pod)
                if pod.differs(self.policy.tick):
                    differences.append(pod)
                    if pod.result == "apportion_only" and not case.logged:
                        case.logged = True
                        _log.info("%s", describe(pod))
        return tenants, (*differences[:MOST_DIFFERENCES], *self._differences)

    def _is_new_victim(self, pod: PodUpdate) -> bool:
        return pod.preempted and pod.ref not in self._marked

    def _mark(self, pod: PodUpdate, at: float, judged: bool) -> None:
        self._marked.add(pod.ref)
        self.cluster_victims += 1
        mark = _ClusterVictim(
            self._victim(pod.ref, at), pod.node, pod.priority, at, self.cycle, judged
        )
        nominees = (
            self.cases[ref]
            for ref, (node, since) in reversed(self._nominees.items())
            if node == pod.node and at - since <= _CLAIMED_WITHIN
        )
        if case := next((each for each in nominees if each.priority > pod.priority), None):
            assert case.cluster
            case.cluster.victims.append(mark.victim)
        else:
            self._unclaimed.append(mark)

    def _give_room(self, case: Case, node: str, at: float) -> None:
        if self._nominees.get(case.ref, ("",))[0] == node:
            return
        self._nominees.pop(case.ref, None)
        self._nominees[case.ref] = node, at
        marks = [
            mark
            for mark in self._unclaimed
            if mark.node == node and mark.priority < case.priority and mark.at >= case.arrived
        ]
        for mark in marks:
            self._unclaimed.remove(mark)
        if case.cluster is None:
            case.cluster = Assignment(node, marks[0].at if marks else at)
            if marks:
                if case.apportion and case.apportion.cycle > marks[0].cycle:
                    case.apportion = None  # That room was of the cluster's making.
                case.missed |= not (marks[0].judged or case.apportion)
        case.cluster.node = node
        case.cluster.victims += (mark.victim for mark in marks)

    def _settle(self, case: Case, at: float) -> None:
        del self.cases[case.ref]
        self._nominees.pop(case.ref, None)
        if not case.is_judged:
            self.unjudged += 1
            return
        pod = case.compared(at, waiting=False)
        self._tenants[self._label(pod.tenant)].settled[pod.result].count(pod)
        if pod.differs(self.policy.tick):
            self._differences.appendleft(pod)
            _log.info("%s", describe(pod))

    def _label(self, tenant: str) -> str:
        if tenant not in self._tenants:
            has_room = tenant in self.policy.tenants or len(self._tenants) < MOST_TENANTS
            tenant = tenant if has_room else OTHER
            self._tenants.setdefault(tenant, Tallies())
        return tenant
