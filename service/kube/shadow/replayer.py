"""Replays the changes, and gives apportion its turn before each move of the cluster's scheduler."""

import logging
import time

from msgspec.structs import astuple, replace

from apportion.adapters.memory_store import NullStore
from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.memory import Memory
from apportion.service.kube.feed import Feed
from apportion.service.kube.informer import Informer
from apportion.service.kube.policies import Policies
from apportion.service.kube.shadow.buffer import Change, ChangeBuffer, PodUpdate
from apportion.service.kube.shadow.cases import Victim
from apportion.service.kube.shadow.evaluator import Evaluator
from apportion.service.kube.shadow.idle import idle_gpus
from apportion.service.kube.shadow.report import Idle, Report, Tallies
from apportion.service.kube.shadow.tracker import CaseTracker
from apportion.service.kube.writes import Ref
from apportion.service.metrics import Metrics
from apportion.spec.output.units import show_time

MOST_LAG = 30.0  # Further behind than this, it lets pods pass unjudged.

_LONGEST_TURN = 1.0
_MEASURE_SECONDS = 1.0  # While changes queue up, idle GPUs are counted no more often.
_log = logging.getLogger(__name__)


class Replayer:
    """One thread calls `turn`. Any may read `report`, which is replaced and never changed."""

    def __init__(
        self,
        buffer: ChangeBuffer,
        informer: Informer,
        policies: Policies,
        metrics: Metrics,
        time_limit: float,
    ) -> None:
        self._buffer, self._policies, self._metrics = buffer, policies, metrics
        self._feed = feed = Feed(informer, Leader(NullStore(), 0, 0), Memory())
        self._tracker = CaseTracker(self._victim)
        self._evaluator = Evaluator(feed, self._tracker, metrics, time_limit)
        self._since: float | None = None
        self._at = 0.0  # How far the replay has come.
        self._idle_gpus = self._idle_seconds = Idle()
        self._measured_at = 0.0
        self._is_blind, self._has_listed = True, False
        self.hindrance: str | None = "it is starting"
        self.report: Report | None = None

    def turn(self) -> None:
        entries, clock = self._buffer.entries, self._buffer.clock
        self.hindrance = self._feed.informer.behind()
        if self._since is None:
            if self.hindrance:
                return
            self._since = self._at = clock()
            for _ in range(len(entries)):  # Until every kind is listed, nothing can be judged.
                self._take(entries.popleft(), may_judge=False)
        elif not entries:
            self._advance(clock())
        deadline = time.monotonic() + _LONGEST_TURN
        while entries and time.monotonic() < deadline:
            entry = entries.popleft()
            self._take(entry, may_judge=clock() - entry.at <= MOST_LAG and not self.hindrance)
        if not entries and not self.hindrance:
            self._cycle(measure=True)
        self._is_blind = self.hindrance is not None
        self._metrics.passed(self._at)
        self.report = self._report(self._since)

    def _take(self, entry: Change, *, may_judge: bool) -> None:
        feed, tracker = self._feed, self._tracker
        if entry.pod:
            # Before the clock moves on: apportion would have acted on the last change.
            judged = not tracker.needs_a_cycle(entry.pod) or (may_judge and self._hear(entry.pod))
            self._advance(entry.at)
            tracker.see(entry.pod, self._at, judged=judged)
        else:
            self._advance(entry.at)
        if entry.listed is not None:
            self._catch_up()
            is_first, self._has_listed = not self._has_listed, True
            tracker.relist(entry.listed, self._at, lambda pod: not (is_first or feed.current(pod)))
        entry.deliver()

    def _hear(self, pod: PodUpdate) -> bool:
        """Kinds are watched apart, so news of a bind can overtake news of its node."""
        node = pod.node or pod.nominated
        is_done = self._cycle(measure=self._at >= self._measured_at + _MEASURE_SECONDS)
        return is_done and (not node or node in self._feed.informer.live.setting.nodes)

    def _victim(self, pod: Ref, at: float) -> Victim:
        self._catch_up()
        return Victim.of(pod, self._feed.tasks.get(pod.name), at)

    def _catch_up(self) -> None:
        self._tracker.policy = policy = self._policies.in_force[1]
        self._feed.catch_up(int(self._at), policy)

    def _cycle(self, *, measure: bool) -> bool:
        try:
            self._catch_up()
            state = self._feed.leader.books.state_at(int(self._at))
            self._policies.cluster = state.cluster
            outcome = self._evaluator.evaluate(state, self._at)
            if measure:
                self._idle_gpus = idle_gpus(self._feed, self._tracker.cases, outcome)
                self._measured_at = self._at
        except Exception:
            _log.exception("a cycle failed; please report this")
            self._metrics.failed("cycle")
            return False
        return True

    def _advance(self, to: float) -> None:
        seconds, self._at = max(0, to - self._at), max(to, self._at)
        if not self._is_blind:
            pairs = zip(astuple(self._idle_seconds), astuple(self._idle()), strict=True)
            self._idle_seconds = Idle(*(so_far + gpus * seconds for so_far, gpus in pairs))

    def _idle(self) -> Idle:
        return replace(self._idle_gpus, held_back=self._tracker.held_back_gpus)

    def _report(self, since: float) -> Report:
        tenants, differences = self._tracker.review(self._at)
        return Report(
            since=show_time(int(since)),
            until=show_time(int(self._at)),
            total=Tallies.of(list(tenants.values())),
            tenants=dict(sorted(tenants.items())),
            unjudged=self._tracker.unjudged,
            cluster_victims=self._tracker.cluster_victims,
            overdue=self._evaluator.overdue,
            idle_gpus=self._idle(),
            idle_gpu_seconds=Idle(*map(int, astuple(self._idle_seconds))),
            differences=differences,
        )
