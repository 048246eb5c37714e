"""Prometheus metrics of a long-running scheduler. Tenants' gauges are worked out when scraped."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from apportion.core.alarms import AlarmKind
from apportion.core.cycle import Outcome
from apportion.core.explain.report import tenant_uses
from apportion.core.explain.waiting import why_waiting
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.service.chargeback import Chargeback, in_units, without_volumes
from apportion.service.reservation_changes import Change, reservation_changes
from apportion.sim.metrics.fairness import fairness_now
from apportion.spec.model.amounts import SLOTS, add_to
from apportion.spec.model.events import Evicted, Placed, Promised, TimedOut, Withdrawn

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OTHER = "(other)"
MOST_TENANTS, MOST_CLASSES, MOST_RESOURCES = 200, 30, 30
"""Beside those that an administrator has named. Later ones share the label OTHER."""

_WAITS = (1, 10, 60, 300, 1800, 3600, 4 * 3600, 24 * 3600)
_CYCLES = (0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_Values = dict[str, dict[tuple[str, ...], float]]  # By gauge, then by labels.
_GAUGES = {
    "capacity": ("What the nodes offer.", "resource"),
    "tenant_held": ("What a tenant and those below it hold.", "tenant", "resource"),
    "tenant_guarantee": ("What a tenant is guaranteed.", "tenant", "resource"),
    "tenant_limit": ("The most that a tenant may hold.", "tenant", "resource"),
    "tenant_share": ("The dominant share of a tenant and those below it.", "tenant"),
    "class_held": ("What a tenant's own tasks of a class hold.", "tenant", "class", "resource"),
    "waiting_tasks": ("Tasks that wait.", "tenant", "class", "reason"),
    "longest_wait_seconds": ("How long the oldest job has waited.", "tenant", "class"),
    "promises": ("Jobs that hold a promise.", "tenant"),
    "reservations": ("Jobs that hold a reservation without a time.", "tenant"),
    "fairness_index": ("(max - min) / mean of the weighted shares of the tenants that wait.",),
}


class _Names:
    """Keeps the first so many values of a label."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[str] = set()

    def __call__(self, name: str, *, named: bool = False) -> str:
        if not named and len(self._seen) < self._most:
            self._seen.add(name)
        return name if named or name in self._seen else OTHER


class Metrics(Collector):
    """An adapter may add metrics of its own to `registry`."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._tenant, self._class = _Names(MOST_TENANTS), _Names(MOST_CLASSES)
        self._resource = _Names(MOST_RESOURCES)
        self._outcome: Outcome | None = None
        self._now = 0.0
        self._scraping = threading.Lock()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"apportion_{name}", text, labels, registry=registry)

        whose = ("tenant", "class")
        self._preemptions = counter("preemptions", "Tasks chosen as victims.", *whose, "reason")
        self._overrides = counter("budget_overrides", "Victims chosen despite a budget.", *whose)
        self._time_outs = counter("time_outs", "Tasks stopped at their maximum runtime.", *whose)
        self._missed = counter("promises_missed", "Promises moved or withdrawn.")
        self._reservations = counter(
            "reservation_changes", "Reservations made or changed.", "change"
        )
        for change in get_args(Change):
            self._reservations.labels(change)
        self._refused = counter("proposals_refused", "Cycles that the kernel or the gate refused.")
        self._alarms = counter("alarms", "Times that the bound on waiting was not kept.", "kind")
        for kind in get_args(AlarmKind):
            self._alarms.labels(kind)  # Or an alert on its increase would miss the first.
        self._failures = counter("failures", "Errors that the loop outlived.", "part")
        self._waits = Histogram(
            "apportion_wait_seconds",
            "How long each task had waited when it started.",
            whose,
            buckets=_WAITS,
            registry=registry,
        )
        self._cycles = Histogram(
            "apportion_cycle_seconds", "The length of a cycle.", buckets=_CYCLES, registry=registry
        )
        self._leader = Gauge("apportion_leader", "1 if this process schedules.", registry=registry)
        self._passed = Gauge(
            "apportion_last_cycle_timestamp_seconds",
            "When the leader last ran a cycle, or found that none was needed.",
            registry=registry,
        )
        self.chargeback = Chargeback(self._whose, self._resource_in)
        ProcessCollector(registry=registry)
        registry.register(self.chargeback)
        registry.register(self)

    def render(self) -> bytes:
        """The body of `/metrics`, of CONTENT_TYPE."""
        with self._scraping:
            return generate_latest(self.registry)

    def lead(self, leading: bool) -> None:
        self._leader.set(leading)
        if not leading:
            self._outcome = None

    def passed(self, now: float) -> None:
        self._now = now
        self._passed.set(now)

    def failed(self, part: str) -> None:
        self._failures.labels(part).inc()

    def refused(self) -> None:
        self._refused.inc()

    def alarm(self, kind: AlarmKind) -> None:
        self._alarms.labels(kind).inc()

    def show(self, outcome: Outcome) -> None:
        """The tenants' gauges are now those of this outcome."""
        self._outcome = outcome

    def record(self, outcome: Outcome, seconds: float) -> None:
        state = outcome.before
        self._cycles.observe(seconds)
        self.chargeback.record(outcome)
        for change, _ in reservation_changes(outcome):
            self._reservations.labels(change).inc()
        for event in outcome.events:
            match event:
                case Placed(after=()):
                    work = state.works[event.task]
                    waited = max(0, event.at - state.job_of[work].since)
                    self._waits.labels(*self._whose(state, work)).observe(waited)
                case Evicted():
                    whose = self._whose(state, state.works[event.task])
                    self._preemptions.labels(*whose, event.reason.value).inc()
                    if event.overrides:
                        self._overrides.labels(*whose).inc()
                case TimedOut():
                    self._time_outs.labels(*self._whose(state, state.works[event.task])).inc()
                case Promised(cause=str()):
                    self._missed.inc()
                case Withdrawn():
                    # A job that was cancelled has been let down by nobody.
                    promise = state.cluster.promises.get(event.job)
                    self._missed.inc(promise is None or state.promised_job(promise) is not None)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        values: _Values = defaultdict(lambda: defaultdict(float))
        if outcome := self._outcome:
            self._measure_holdings(outcome, values)
            self._measure_queue(outcome, values)
        for name, (text, *labels) in _GAUGES.items():
            family = GaugeMetricFamily(f"apportion_{name}", text, labels=labels)
            for key, value in sorted(values[name].items()):
                family.add_metric(key, value)
            yield family

    def _measure_holdings(self, outcome: Outcome, values: _Values) -> None:
        state = outcome.before
        for key, amount in without_volumes(state.nodes.totals).items():
            values["capacity"][(key,)] = in_units(key, amount)
        for use in tenant_uses(outcome):
            tenant = self._tenant(use.tenant, named=use.tenant in state.policy.tenants)
            values["tenant_share"][(tenant,)] += state.share(use.after) / state.whole_share
            kinds = {"held": use.after, "guarantee": use.guarantee, "limit": use.limit}
            for kind, amounts in kinds.items():
                for key, amount in without_volumes(amounts).items():
                    is_named = key in use.guarantee or key in use.limit
                    resource = key if is_named else self._resource_in(state, key)
                    values[f"tenant_{kind}"][tenant, resource] += in_units(key, amount)
        own: dict[str, dict[str, int]] = defaultdict(dict)
        by_class: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for work in (*state.staying, *outcome.placed):
            if work not in outcome.evicted:
                add_to(own[work.tenant.name], work.request)
                add_to(by_class[self._whose(state, work)], work.request)
        for whose, amounts in by_class.items():
            for key, amount in without_volumes(amounts).items():
                values["class_held"][*whose, self._resource_in(state, key)] += in_units(key, amount)
        waiting = {job.tenant.name for job in why_waiting(outcome)}
        shares = {name: state.share(own[name]) / state.whole_share for name in waiting}
        values["fairness_index"][()] = fairness_now(state.policy, shares)

    def _measure_queue(self, outcome: Outcome, values: _Values) -> None:
        longest = values["longest_wait_seconds"]
        reserved = outcome.draft.state.cluster.reservations
        for job, diagnosis in why_waiting(outcome).items():
            tenant, _ = whose = self._whose(outcome.before, job.tasks[0])
            values["waiting_tasks"][*whose, diagnosis.reason.value] += len(job.tasks)
            longest[whose] = max(longest[whose], int(self._now) - job.since)
            values["promises"][(tenant,)] += diagnosis.start_by is not None
            values["reservations"][(tenant,)] += job.name in reserved

    def _whose(self, state: State, work: Work) -> tuple[str, str]:
        tenant, name, policy = work.tenant.name, work.class_name, state.policy
        return (
            self._tenant(tenant, named=tenant in policy.tenants),
            self._class(
                name, named=name in policy.classes or name in state.cluster.classes or not name
            ),
        )

    def _resource_in(self, state: State, key: str) -> str:
        """A tenant that makes up resources must not crowd out those that the nodes have."""
        return self._resource(key, named=key == SLOTS or key in state.nodes.totals)
