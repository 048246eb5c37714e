"""Each tenant's past, as far as the policy asks for it: its fading use, and its tallies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from math import isqrt
from typing import Literal

from msgspec.structs import replace

from apportion.core.state.quota import tallies
from apportion.spec.model.amounts import Amounts, add_to, total
from apportion.spec.model.cluster import USAGE_UNIT, Past, Task
from apportion.spec.model.policy import Policy, Rate
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.rules import rates

NO_PAST = Past()

_BITS = 40
_WHOLE = 1 << _BITS
# `Past.use` is rounded at each change, so it is kept finer still: or busy tenants would owe less.
_FINER = 1 << 24
# 2 to the powers -1/2, -1/4, -1/8 and so on.
_ROOTS = list(accumulate(range(_BITS), lambda root, _: isqrt(root << _BITS), initial=_WHOLE // 2))[
    1:
]


@lru_cache(maxsize=4096)
def kept_after(seconds: int, half_life: int) -> int:
    """How much of the past is left after a time, of a whole that is 2**40."""
    halvings, rest = divmod(max(0, seconds), half_life)
    kept = _WHOLE
    for root in _ROOTS:
        digit, rest = divmod(2 * rest, half_life)
        kept = kept * root >> _BITS if digit else kept
    return kept >> halvings


def mean_use(past: Past, now: int, half_life: int) -> Amounts:
    """What a tenant has held, in USAGE_UNITs, with each moment's weight halving each half-life."""
    fine = _fine_use(past, now, half_life).items()
    return {resource: amount for resource, n in fine if (amount := n // _FINER)}


def _fine_use(past: Past, now: int, half_life: int) -> Amounts:
    kept, mean = kept_after(now - past.at, half_life), {}
    for resource in sorted({*past.use, *past.held}):
        held = past.held.get(resource, 0) * USAGE_UNIT * _FINER
        if amount := rates.blended(past.use.get(resource, 0), held, kept, _WHOLE) // _WHOLE:
            mean[resource] = amount
    return mean


def retry_rates(tenant: Tenant, policy: Policy) -> Iterator[tuple[str, Rate]]:
    """The rates that pace a tenant's retries, each with whose tally it reads."""
    if policy.restart_rate:
        yield "", policy.restart_rate
    yield from ((v.name, v.terms.retry_budget) for v in tenant.path if v.terms.retry_budget)


def retry_slot(history: Mapping[str, Past], paces: Sequence[tuple[str, Rate]], now: int) -> int:
    """A time at which all the rates have room at once."""
    booked = [(history.get(name, NO_PAST).retried, rate) for name, rate in paces]
    slot = now
    while (later := max((tallies.slot_among(*each, slot) for each in booked), default=slot)) > slot:
        slot = later
    return slot


class Historian:
    def __init__(self, history: Mapping[str, Past], policy: Policy) -> None:
        self.history, self.policy = dict(history), policy

    @cached_property
    def tenants(self) -> TenantTree:
        return TenantTree(self.policy, ())

    def change_policy(self, policy: Policy, tasks: Iterable[Task], now: int) -> None:
        """Tasks may now be other tenants', so what each holds is added up afresh."""
        for name in self.history:
            self._hold(name, {}, now)
        self.policy, self.tenants = policy, TenantTree(policy, ())
        for task in tasks if policy.half_life else ():
            if task.node:
                self.bound(task, now, 1)

    def bound(self, task: Task, now: int, times: int) -> None:
        if self.policy.half_life:
            name = self.tenants.of(task).name
            held = total([self.history.get(name, NO_PAST).held])
            add_to(held, task.request, times)
            self._hold(name, {resource: n for resource, n in held.items() if n > 0}, now)

    def evicted(self, task: Task, now: int) -> None:
        for vertex in self.tenants.of(task).path:
            if rate := vertex.terms.eviction_budget:
                self._mark(vertex.name, "evicted", rate, now, now)

    def refund(self, task: Task, at: int) -> None:
        """An eviction that did not happen spends no `eviction_budget`."""
        for vertex in self.tenants.of(task).path:
            if at in (past := self.history.get(vertex.name, NO_PAST)).evicted:
                place = past.evicted.index(at)
                tally = past.evicted[:place] + past.evicted[place + 1 :]
                self.history[vertex.name] = replace(past, evicted=tally)

    def submitted(self, task: Task, now: int) -> None:
        for vertex in self.tenants.of(task).path:
            if rate := vertex.terms.submit_rate:
                self._mark(vertex.name, "submitted", rate, now, now)

    def retried(self, task: Task, now: int) -> None:
        paces = list(retry_rates(self.tenants.of(task), self.policy))
        slot = retry_slot(self.history, paces, now)
        for name, rate in paces:
            self._mark(name, "retried", rate, now, slot)

    def _mark(
        self,
        name: str,
        what: Literal["evicted", "submitted", "retried"],
        rate: Rate,
        now: int,
        at: int,
    ) -> None:
        past = self.history.get(name, NO_PAST)
        tally = tallies.marked(getattr(past, what), rate, now, at)
        self.history[name] = replace(past, **{what: tally})

    def _hold(self, name: str, held: Amounts, now: int) -> None:
        past, half_life = self.history.get(name, NO_PAST), self.policy.half_life
        use = _fine_use(past, now, half_life) if half_life else {}
        self.history[name] = replace(past, use=use, held=held, at=max(now, past.at))
