"""Counters of what tenants have used, borrowed and lost, by the definitions of `audit`."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from apportion.core.cycle import Outcome
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import CPU, SLOTS, Amounts, is_volume_count, split_pool
from apportion.spec.model.events import Borrowed, Covered, Evicted, Placed

_KINDS = {
    "used": "What tasks have held, times for how long.",
    "borrowed": "The part of that use which was on loan.",
    "lost": "What victims held, times the work that they had not saved.",
}
_Labels = tuple[str, str, str]  # Tenant, class and resource.


class _Holding(NamedTuple):
    amounts: tuple[tuple[_Labels, int], ...]
    borrows: bool


class _Loss(NamedTuple):
    started: int  # Tells the victim from a later attempt of its name.
    amounts: tuple[tuple[_Labels, int], ...]


class Chargeback(Collector):
    """The loop's thread tells it what happens, and any thread may collect.

    Time is counted only between two looks that both found this process leading, and never when
    it is scraped. So no second is counted by two replicas, even if one is paused.
    """

    def __init__(
        self,
        whose: Callable[[State, Work], tuple[str, str]],
        resource: Callable[[State, str], str],
    ) -> None:
        """Both give values of labels, of which there must be a bounded number."""
        self._whose, self._resource = whose, resource
        self._lock = threading.Lock()
        self._totals: dict[str, Counter[_Labels]] = {kind: Counter() for kind in _KINDS}
        self._rates: dict[str, Counter[_Labels]] = {"used": Counter(), "borrowed": Counter()}
        self._counted_to = 0
        self._works: set[Work] = set()  # A task that changes gets another Work.
        self._holdings: dict[str, _Holding] = {}
        self._losses: dict[str, _Loss] = {}  # Of victims whose eviction may yet be refused.

    def observe(self, state: State | None) -> None:
        """At each look of the loop, with or without a cycle. None while it does not lead."""
        bound = set(state.index.bound if state else ())
        with self._lock:
            if state:
                self._advance(state.now)
                self._settle_losses(state)
            else:
                self._losses.clear()  # The next leader may evict them again.
            for work in self._works - bound:
                self._hold(work.name, None)
            if state:
                for work in bound - self._works:
                    self._hold(work.name, _Holding(self._amounts(state, work), work.task.borrows))
            self._works = bound

    def record(self, outcome: Outcome) -> None:
        """A committed cycle, so that a task counts even if it is gone by the next look."""
        state = outcome.before
        with self._lock:
            self._advance(state.now)
            for event in outcome.events:
                match event:
                    case Placed(after=()):
                        self._works.add(work := state.works[event.task])
                        self._hold(work.name, _Holding(self._amounts(state, work), borrows=False))
                    case Borrowed() | Covered() if holding := self._holdings.get(event.task):
                        self._hold(event.task, holding._replace(borrows=type(event) is Borrowed))
                    case Evicted():
                        work = state.works[event.task]
                        amounts = self._amounts(state, work, work.unsaved(event.at))
                        self._losses[work.name] = _Loss(work.started, amounts)

    def collect(self) -> Iterator[CounterMetricFamily]:
        with self._lock:
            totals = {kind: total.copy() for kind, total in self._totals.items()}
        # All three start together, at zero: Prometheus's increase() misses a first sample.
        series = sorted({labels for total in totals.values() for labels in total})
        for kind, text in _KINDS.items():
            name = f"apportion_{kind}_resource_seconds"
            family = CounterMetricFamily(name, text, labels=("tenant", "class", "resource"))
            for labels in series:
                family.add_metric(labels, in_units(labels[2], totals[kind][labels]))
            yield family

    def _amounts(self, state: State, work: Work, times: int = 1) -> tuple[tuple[_Labels, int], ...]:
        whose = self._whose(state, work)
        return tuple(
            ((*whose, self._resource(state, key)), amount * times)
            for key, amount in without_volumes(work.request).items()
            if key != SLOTS
        )

    def _hold(self, name: str, new: _Holding | None) -> None:
        for holding, sign in ((self._holdings.pop(name, None), -1), (new, 1)):
            if holding:
                for labels, amount in holding.amounts:
                    self._rates["used"][labels] += sign * amount
                    self._rates["borrowed"][labels] += sign * amount * holding.borrows
                    self._totals["used"].setdefault(labels, 0)
        if new:
            self._holdings[name] = new

    def _advance(self, now: int) -> None:
        if (seconds := now - self._counted_to) > 0:
            self._counted_to = now
            for kind, rates in self._rates.items():
                self._totals[kind].update({labels: n * seconds for labels, n in rates.items() if n})

    def _settle_losses(self, state: State) -> None:
        """Work is lost once its task is being deleted, or is gone."""
        for name, loss in list(self._losses.items()):
            work = state.works.get(name)
            if work and work.task.node and work.started == loss.started and not work.task.deletion:
                if not work.task.terminating:  # Its eviction was refused.
                    del self._losses[name]
                continue
            for labels, amount in self._losses.pop(name).amounts:
                self._totals["lost"][labels] += amount


def without_volumes(amounts: Amounts) -> Amounts:
    """A count of volumes is room on a node, and nothing that a tenant holds."""
    return {key: amount for key, amount in amounts.items() if not is_volume_count(key)}


def in_units(key: str, amount: int) -> float:
    """Cores, bytes or devices."""
    return amount / 1000 if split_pool(key)[0] == CPU else amount
