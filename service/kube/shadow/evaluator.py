"""Runs the one cycle on the cluster as it stands, and writes apportion's side into the cases."""

import logging
import math
from collections import defaultdict

from msgspec.structs import replace

from apportion.core.cycle import Outcome, run_cycle
from apportion.core.explain.waiting import why_waiting
from apportion.core.ledger.time_outs import is_past_its_class, lifted
from apportion.core.state.state import State
from apportion.core.wakeups import next_wakeup
from apportion.service.kube.feed import Feed
from apportion.service.kube.shadow.cases import Assignment, Victim
from apportion.service.kube.shadow.tracker import CaseTracker
from apportion.service.kube.writes import Ref
from apportion.service.metrics import Metrics
from apportion.solver.scout import SCOUT_SHARE, EarliestScout
from apportion.solver.search import propose
from apportion.spec.model import events as kinds
from apportion.spec.model.amounts import count_gpus
from apportion.spec.model.cluster import Cluster
from apportion.spec.output.phrases import show
from apportion.spec.output.units import show_duration
from apportion.spec.output.vocabulary import KUBE

_OF_RUNNING = kinds.Rebooked | kinds.Borrowed | kinds.Covered
_log = logging.getLogger(__name__)


class Evaluator:
    def __init__(
        self, feed: Feed, tracker: CaseTracker, metrics: Metrics, time_limit: float
    ) -> None:
        self._feed, self._tracker, self._metrics, self._time_limit = (
            feed,
            tracker,
            metrics,
            time_limit,
        )
        self._last: Outcome | None = None
        self._alarm = math.inf
        self._overdue: set[Ref] = set()
        self.overdue = 0  # Pods that would have been stopped at their class's max_runtime.

    def evaluate(self, real: State, at: float) -> Outcome:
        """If nothing has changed, the last outcome stands."""
        last = self._last
        state = State(self._with_rooms(real.cluster), real.policy, real.now, real)
        # A pod made again under its old name can leave the facts just as they were.
        are_heard = all(case.tenant or case.missed for case in self._tracker.cases.values())
        may_stand = are_heard and real.now < self._alarm
        if last and may_stand and last.before.has_same_facts(state):
            return last
        self._last = None  # Until the cycle has ended well.
        limit = min(self._time_limit, real.policy.tick / 4)
        outcome = run_cycle(state, lambda s: propose(s, limit), EarliestScout(limit * SCOUT_SHARE))
        if outcome.refusal:
            _log.error("the kernel refused a proposal; please report this: %s", outcome.refusal)
            self._metrics.refused()
        self._tracker.cycle += 1
        self._hear(outcome, at)
        self._remember(outcome)
        self._last, self._alarm = outcome, next_wakeup(state) or math.inf
        return outcome

    def _with_rooms(self, real: Cluster) -> Cluster:
        """Room that has been found stays held, or the next pod would be given it too."""
        tasks, budgets = dict(real.tasks), dict(real.budgets)
        for case in self._tracker.cases.values():
            name, room = case.ref.name, case.cluster or case.apportion
            if room is None or name not in tasks:
                continue
            tasks[name] = replace(tasks[name], nominated=room.node)
            for task in () if case.cluster else room.staying(self._feed):
                tasks[task.name] = replace(task, terminating=True, until=None)
                budgets |= {name: max(0, budgets.get(name, 0) - 1) for name in task.budgets}
        return replace(real, tasks=tasks, budgets=budgets)

    def _is_there(self, pod: Ref) -> bool:
        return pod.name in self._feed.tasks and self._feed.current(pod) is not None

    def _hear(self, outcome: Outcome, at: float) -> None:
        state, feed = outcome.before, self._feed
        rooms = self._rooms(outcome, at)
        reasons = {w.name: why for job, why in why_waiting(outcome).items() for w in job.tasks}
        for case in self._tracker.cases.values():
            if (work := state.works.get(case.ref.name)) is None:
                case.missed = True  # It cannot be read at all.
                continue
            case.tenant, case.gpus = work.tenant.name, count_gpus(work.request)
            room = case.apportion
            if room and room.at is None and not case.cluster and work.name not in rooms:
                case.apportion = None  # The room that it waited for is not to be had after all.
            if case.is_open:
                case.apportion = rooms.get(work.name)
                if not case.apportion and (why := reasons.get(work.name)):
                    case.reason, case.message = why.reason.value, show(why.cause, KUBE)
            elif room and room.at is None and work.name in rooms:
                room.at = None if any(map(self._is_there, room.awaits)) else at
        self._overdue = {pod for pod in self._overdue if feed.current(pod)}
        for event in outcome.events:
            if isinstance(event, kinds.TimedOut):
                self._time_out(outcome, feed.ref(event.task))

    def _rooms(self, outcome: Outcome, at: float) -> dict[str, Assignment]:
        """A job has found room once it is placed, or once a pod is evicted for its promise."""
        state, feed, cycle = outcome.before, self._feed, self._tracker.cycle
        victims: defaultdict[str, list[Victim]] = defaultdict(list)
        for work, eviction in outcome.evicted.items():
            victims[eviction.for_task].append(Victim.of(feed.ref(work.name), work.task, at))
        nodes = {work.name: event.node for work, event in outcome.placed.items()}
        for promise in outcome.draft.state.cluster.promises.values():
            if victims.keys() & promise.nodes.keys():
                nodes = dict(promise.nodes) | nodes
        rooms = {
            name: Assignment(node, at, cycle, victims.get(name, [])) for name, node in nodes.items()
        }
        evicting = {state.job_of[state.works[name]] for name in victims}
        for work, event in outcome.placed.items():
            # The cluster binds only once these are gone, so counting sooner would flatter us.
            leaving = tuple(feed.ref(name) for name in event.after if feed.tasks[name].terminating)
            if leaving and state.job_of[work] not in evicting:
                rooms[work.name].at, rooms[work.name].awaits = None, leaving
        return rooms

    def _time_out(self, outcome: Outcome, pod: Ref) -> None:
        work = outcome.before.works[pod.name]
        if pod not in self._overdue and is_past_its_class(work, outcome.before.now):
            self._overdue.add(pod)
            self.overdue += 1
            _log.info(
                "%s: apportion would stop it at the max_runtime of the class %s, %s",
                *(pod.name, work.class_name, show_duration(work.terms.max_runtime or 0)),
            )

    def _remember(self, outcome: Outcome) -> None:
        """Promises, reservations, and the terms and loans of pods that really run."""
        tasks, leader = self._feed.tasks, self._feed.leader
        leader.record(list(lifted(leader.books.state.facts, outcome)))
        leader.record(
            [
                event
                for event in outcome.events
                if isinstance(event, kinds.Promised | kinds.Withdrawn | kinds.Reserved)
                or (isinstance(event, _OF_RUNNING) and tasks[event.task].node)
            ]
        )
