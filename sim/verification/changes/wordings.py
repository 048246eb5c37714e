"""The words for each key of a policy. They are given the values in effect, not those written."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Literal, NamedTuple

from apportion.adapters.duration import write_duration
from apportion.sim.verification.changes.statements import (
    Statement,
    Wording,
    amounts,
    choice,
    listed,
    members,
    switch,
    value,
)
from apportion.spec.model.amounts import Amounts
from apportion.spec.model.policy import DEFAULT_AGING, Rate
from apportion.spec.output.units import show_count

_duration = partial(value, show=write_duration)
_jobs = partial(value, show=partial(show_count, noun="job"))


class Guarantee(NamedTuple):
    amounts: Amounts
    is_sum: bool


def _show_rate(rate: Rate) -> str:
    return f"{rate.count:,} per {write_duration(rate.per)}"


def _show_weight(weight: Fraction) -> str:
    return f"{Decimal(weight.numerator) / weight.denominator:f}"


_rate = partial(value, show=_show_rate)


def _aging(
    old: int | Literal["never"] | None, new: int | Literal["never"] | None
) -> list[Statement]:
    if isinstance(old, int) and isinstance(new, int):
        return list(_duration("a job gets a binding promise after waiting {}")(old, new))
    default = write_duration(DEFAULT_AGING)
    if isinstance(new, int):
        now = f"a job gets a binding promise after waiting {write_duration(new)}"
    elif new is None:
        now = f"room is held for a job after {default}, but more urgent jobs may take it"
    else:
        now = "no room is held for a job, however long it waits"
    was = write_duration(old) if isinstance(old, int) else old or "not set"
    return [Statement(now, f" (`aging` was {was})")]


def _guarantee(old: Guarantee, new: Guarantee) -> Iterator[Statement]:
    summed = ", as the sum of its children's" * new.is_sum
    say = amounts("is guaranteed {}", "loses its guarantee of {}", "none")
    for now, before, step, _ in say(old.amounts, new.amounts):
        yield Statement(now, before + summed, step and step + summed, new.is_sum)


def _classes(old: frozenset[str] | None, new: frozenset[str] | None) -> list[Statement]:
    if new is None:
        return [Statement("may use any class", f" (was {listed(old or ()) or 'none'})")]
    if old is None:
        return [
            Statement(f"may use only {listed(new)}" if new else "may use no class", " (was any)")
        ]
    return list(members("may now use {}", "may no longer use {}")(old, new))


def _class_limits(old: Mapping[str, Amounts], new: Mapping[str, Amounts]) -> Iterator[Statement]:
    for name in {**new, **old}:
        at = f"at the class {name}".replace("{", "{{").replace("}", "}}")
        say = amounts(f"may run {{}} {at}", f"is no longer limited to {{}} {at}", "unlimited")
        yield from say(old.get(name, {}), new.get(name, {}))


# These are whole sentences.
POLICY: Mapping[str, Wording] = {
    "aging": _aging,
    "bounded_pool": value(
        "the pool {} is kept for work that ends or yields",
        "no pool is kept for work that ends or yields",
    ),
    "priority_scope": choice(
        tenant="priority orders and preempts only within a tenant",
        **{"global": "priority orders and preempts across tenants"},
    ),
    "evict_for_share": switch(
        "a tenant within its fair share may evict what others borrow beyond theirs",
        "nothing is evicted to restore a fair share",
    ),
    "reclaim_delay": _duration("a borrower's disruption budget or grace can delay a reclaim by {}"),
    "max_deadline": _duration("a job's own deadline counts as a known end up to {}"),
    "drain_timeout": _duration("a reservation moves on after {} without progress"),
    "borrow_for": _duration("a loan expires after {}", "loans do not expire"),
    "half_life": _duration(
        "past use counts in the order, and fades by half in {}",
        "past use does not count in the order",
    ),
    "victim_cost": choice(
        tasks="victims are chosen to evict the fewest tasks",
        work="victims are chosen to lose the least work",
    ),
    "own_victim_weight": value("another tenant's victim costs {} of the evicting tenant's own"),
    "tick": _duration("the scheduler makes a pass at least every {}"),
    "restart_rate": _rate(
        "failed and lost jobs come back at up to {}", "failed and lost jobs come back at any rate"
    ),
    "jitter_seed": value("the jitter of retries has the seed {}"),
    "refuse_unfit": switch(
        "a job that could never start is refused", "a job that could never start waits"
    ),
    "versioned": switch(
        "jobs keep the classes and `aging` of the policy that admitted them",
        "jobs take the classes and `aging` of each new policy",
    ),
    "assume_tolerated": members(
        "jobs are now taken to tolerate the taint {}",
        "jobs are no longer taken to tolerate the taint {}",
    ),
    "accept": members("the policy now accepts {}", "the policy no longer accepts {}"),
}

# These follow `the class NAME`.
CLASS: Mapping[str, Wording] = {
    "priority": value("has the priority {}", "has no priority of its own"),
    "preempts": switch("may evict lower priorities", "may not evict lower priorities"),
    "preemptible": switch("can be evicted", "cannot be evicted"),
    "opt_out": switch(
        "lets a job opt out of eviction anywhere",
        "lets a job opt out of eviction only within its tenant's guarantee",
    ),
    "min_runtime": _duration("runs for {} before it can be evicted"),
    "max_runtime": _duration("runs for at most {}", "may run without end"),
    "grace": _duration("has at most {} to stop", "has no limit of its own on the time to stop"),
    "yields": switch("yields to promises", "does not yield to promises"),
    "term": _duration("runs in terms of {}"),
    "claims": switch("gets room held after a long wait", "gets no room held after a long wait"),
    "headroom": amounts("has {} kept free for it", "no longer has {} kept free for it", "none"),
    "checkpoint": _duration("saves its work every {}", "does not save its work"),
    "required_topology": value("keeps a gang within one {}", "need not keep a gang together"),
    "preferred_topology": value(
        "prefers a gang within one {}", "has no preference to keep a gang together"
    ),
    "cooldown": _duration("waits {} after an eviction"),
    "retries": value("has a limit of {} on retries", "is not retried after a failure"),
    "retry_delay": _duration("waits {} before its first retry"),
    "max_retry_delay": _duration("waits at most {} before a retry"),
    "repeatable": switch("runs again if it is cut short", "fails if it is cut short"),
    "reserved_pending": _jobs(
        "lets each tenant have {} waiting, whatever its limits on submitting"
    ),
}

# These follow a tenant's name.
TENANT: Mapping[str, Wording] = {
    "parent": lambda old, new: [
        Statement(
            f"is under {new}" if new else "is at the top",
            f" (was under {old})" if old else " (was at the top)",
        )
    ],
    "guarantee": _guarantee,
    # With its `borrowing_limit`, which is a limit of that much more than the guarantee.
    "limit": amounts("may hold {}", "is no longer limited to {}", "unlimited"),
    "lending_limit": amounts(
        "lends up to {} of its guarantee", "no longer limits what it lends to {}", "all"
    ),
    "classes": _classes,
    "class_limits": _class_limits,
    "weight": value("has the weight {}", show=_show_weight),
    "reclaims": choice(
        any="takes its guarantee back from any borrower",
        lower="takes its guarantee back only from lower priorities",
        never="never takes its guarantee back",
    ),
    "preempts_own": choice(
        lower="evicts its own jobs of a lower priority",
        lower_or_newer="evicts its own jobs of a lower priority, and newer ones of the same",
        never="never evicts its own jobs",
    ),
    "preempts_while_borrowing": switch(
        "may evict other borrowers while it borrows", "may not evict others while it borrows"
    ),
    "max_victim_priority": value(
        "evicts nothing above the priority {} while it borrows",
        "may evict any lower priority while it borrows",
    ),
    "eviction_budget": _rate(
        "has its tasks evicted at up to {}", "has no limit on how fast its tasks are evicted"
    ),
    "borrow_for": _duration("may borrow for {}", "may borrow for any time"),
    "default_class": value("has the default class {}", "has the cluster's default class"),
    "pools": value("tries the pools in the order {}", "prefers no pool", ", ".join),
    "one_pool_per_role": switch(
        "keeps each role of a gang in one pool", "may spread a role of a gang over pools"
    ),
    "tolerations": members("tolerates the taint {}", "no longer tolerates the taint {}"),
    "max_pending": _jobs("may have {} waiting", "may have any number of jobs waiting"),
    "submit_rate": _rate("may submit jobs at up to {}", "may submit jobs at any rate"),
    "retry_budget": _rate("has its jobs retried at up to {}", "has its jobs retried at any rate"),
}
