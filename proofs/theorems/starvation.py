"""No job starves, though nobody states a runtime (rule 10): its turn comes, and its room drains.

Each part is an induction whose guards are the real rules.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from z3 import And, If, Implies, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem, largest, smallest, sorts_before
from apportion.proofs.prover.tracer import Term
from apportion.spec.rules import capacity, reservations

Drain = Any


def only_elders_take_its_turn(case: Case) -> None:
    """They are finitely many, and each claim ends in its job's start."""
    holder, job = (case.record(reservations.Claimant, who) for who in ("holder", "job"))
    order = [(Not(each.guaranteed), -each.priority, each.since) for each in (job, holder)]
    case.then(
        case(reservations.takes_turn_from, holder, job) == Not(sorts_before(*order)),
        "A job of priority {job_priority} has waited since {job_since}, and one of priority "
        "{holder_priority} that has room held since {holder_since}. Their turns are mixed up.",
    )


def a_moving_queue_cannot_put_it_off_for_ever(case: Case) -> None:
    """`credit` is one `aging` for each older job of its tenant that still waits."""
    now, since, moved, spent, credit, later = case.ints(
        "now since moved spent credit later", least=0
    )
    aging, bound = case.ints("aging bound", least=0)
    case.given(since <= now, moved <= now)

    def left(now: Term, moved: Term) -> Term:
        return largest(0, case(reservations.turn_comes_at, since, moved, aging) - now)

    def holds(now: Term, moved: Term, spent: Term, credit: Term) -> Term:
        return spent + left(now, moved) + credit <= bound

    story = "A job has waited from {since} to {now}, and an older one last started at {moved}. "
    case.when(
        And(now == since, bound == credit + aging),
        holds(now, moved, 0, credit),
        story + "It is new.",
    )
    before = holds(now, moved, spent, credit)
    waited = spent + smallest(later, left(now, moved))
    case.when(before, holds(now + later, moved, waited, credit), story + "Time passes in vain.")
    case.when(
        And(before, credit >= aging),
        holds(now, now, spent, credit - aging),
        story + "Another start puts it off by more than {aging} s.",
    )
    has_aged = [case(reservations.has_aged, now, each, aging) for each in (since, moved)]
    case.then(
        (left(now, moved) == 0) == And(has_aged),
        story + "With an `aging` of {aging} s, its turn is misjudged.",
    )


def only_the_named_jobs_pass(case: Case) -> None:
    rivalry = case.record(reservations.Rivalry, "rival")
    has_place, can_reclaim = case.bools("has_place can_reclaim")
    is_higher = And(rivalry.comparable, rivalry.priority > rivalry.holders_priority)
    by_priority = And(is_higher, Not(rivalry.holder_is_guaranteed))
    by_guarantee = And(rivalry.guaranteed, Not(And(rivalry.holder_is_guaranteed, can_reclaim)))
    case.then(
        case(reservations.may_pass, rivalry, has_place, can_reclaim)
        == And(Not(has_place), Or(by_priority, by_guarantee)),
        "A job of priority {rival_priority} (guaranteed: {rival_guaranteed}; it fits elsewhere: "
        "{has_place}) meets room that is held for one of priority {rival_holders_priority} "
        "(guaranteed: {rival_holder_is_guaranteed}). Its right to that room is misjudged.",
    )


def nothing_later_delays_the_holder(case: Case) -> None:
    """Of one account. `earlier` ran when it was reserved, and `passed` are the named exceptions."""
    earlier, later, passed, ahead, ceiling = case.ints(
        "earlier later passed ahead ceiling", least=0
    )
    amount, size = case.ints("amount size", least=1)
    fewer_earlier, fewer_later = case.ints("fewer_earlier fewer_later", least=0)
    case.given(fewer_earlier <= earlier, fewer_later <= later)

    def holds(earlier: Term, later: Term) -> Term:
        return Implies(later > 0, earlier + later + amount <= ceiling)

    story = (
        "{amount} of {ceiling} is reserved. Tasks from before hold {earlier}, and ones that "
        "started since {later}. "
    )
    used = earlier + later + passed
    level = case(reservations.reserved_level, used, ahead + amount)
    admitted = case(capacity.may_post, level, size, ceiling)
    case.when(admitted, holds(earlier, later + size), story + "A job of {size} takes the room.")
    case.when(
        used + ahead + amount + size <= ceiling,
        admitted,
        story + "A job of {size} that would delay nobody is kept out.",
    )
    case.when(holds(earlier, later), holds(fewer_earlier, fewer_later), story + "A task ends.")
    case.when(
        And(holds(earlier, later), passed == 0),
        case(capacity.may_post, used, amount, ceiling)
        == case(capacity.may_post, earlier, amount, ceiling),
        story + "The holder would start now, but for those.",
    )


class _Draining:
    """`clear`: when all in the way will have ended. The kernel does not know it, nor `longest`."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.tick, self.longest, self.patience = case.ints("tick longest patience", least=1)
        self.began, now, progressed, clear = case.ints("began now progressed clear")
        (paused,) = case.bools("paused")
        self.state = SimpleNamespace(now=now, progressed=progressed, clear=clear, paused=paused)

    def holds(self, s: Drain) -> Term:
        latest = self.began + If(s.paused, 2 * self.longest, 3 * self.longest + self.tick)
        return And(
            self.began <= s.progressed,
            s.progressed <= s.now,
            s.clear <= s.progressed + self.longest,
            s.clear <= latest,
            s.now <= s.clear + self.tick,
        )

    def steps(self, s: Drain) -> Iterator[tuple[str, Term, dict[str, Term]]]:
        """A pass that finds the way clear starts the job, or takes up a paused drain."""
        later, clear = self.case.ints("later new_clear")
        stalls_at = self.case(reservations.stalls_at, self.began, s.progressed, self.patience)
        waits, drains = s.now < s.clear, Not(s.paused)
        stalled = And(drains, waits, s.now >= stalls_at)
        anew = And(s.now <= clear, clear <= s.now + self.longest)
        placed = {"progressed": s.now, "clear": clear, "paused": False}
        yield "time passes", And(waits, later >= 0, later <= self.tick), {"now": s.now + later}
        yield "a task in its way ends", drains, {"progressed": s.now}
        yield "it moves", And(stalled, anew), placed
        outlasted = And(s.now <= clear, clear <= s.progressed + self.longest)
        yield "it pauses", And(stalled, outlasted), {"clear": clear, "paused": True}
        yield "it is taken up again", And(s.paused, anew), placed


def every_drain_ends(case: Case) -> None:
    system = _Draining(case)
    s, began, longest = system.state, system.began, system.longest
    story = (
        "No task runs for over {longest} s. A drain began at {began} and last progressed at "
        "{progressed}; its way clears at {clear}. At {now}, "
    )
    is_new = And(s.now == began, s.progressed == began)  # It may begin paused.
    in_time = And(began <= s.clear, s.clear <= began + longest)
    case.when(And(is_new, in_time), system.holds(s), story + "the invariant is false at once.")
    for what, may, changes in system.steps(s):
        after = SimpleNamespace(**vars(s) | changes)
        case.when(And(system.holds(s), may), system.holds(after), f"{story}{what}: too late.")
    deadline = began + 3 * longest + 2 * system.tick
    case.when(system.holds(s), s.now <= deadline, story + "the job still waits.")
    idles = case(reservations.stalls_at, began, s.progressed, system.patience) - s.progressed
    case.when(
        began <= s.progressed,
        idles == largest(system.patience, s.progressed - began),
        story + "it is not given its patience of {patience} s, or idles for longer than it may.",
    )


NO_STARVATION = Theorem(
    "no-starvation",
    "A job that fits beside the services gets room held in its turn. Only a claim of an older or a "
    "more urgent job comes before it, and it ages for at most one `aging` more for each older job "
    "of its tenant. Once it has a reservation, nothing that starts later delays it but the jobs "
    "that rule 10 names. Without those, its nodes drain within three times the longest that any "
    "task runs, and two ticks, though nobody states that time.",
    (
        "Work that is no service ends. The kernel makes a pass at least every `tick`.",
        "The job's nodes stay open to it, and the policy stays. It has no `aging: never`, and the "
        "job's class no `claims: false`.",
        "The last maintenance window on its nodes has ended.",
        "The job goes on fitting beside the services. While no nodes are held for it, as before "
        "its turn or in a pause, a new service can end that.",
        "Guaranteed jobs and higher priorities that fit nowhere else do not come without end.",
    ),
    (
        only_elders_take_its_turn,
        a_moving_queue_cannot_put_it_off_for_ever,
        only_the_named_jobs_pass,
        nothing_later_delays_the_holder,
        every_drain_ends,
    ),
)
