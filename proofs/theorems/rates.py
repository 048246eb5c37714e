"""Theorems about one tenant's rate or queue. Evictions, submissions and retries share the rules."""

from z3 import And, If, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem
from apportion.proofs.prover.tracer import Term
from apportion.spec.rules import invariants, preemption, rates


def _lies_in(at: Term, end: Term, per: Term) -> Term:
    return And(end - per < at, at <= end)


def a_window_is_counted_in_full(case: Case) -> None:
    """Fix any window around `now`. By induction over a tally, it holds no more than is counted.

    A retry may be booked for later. It counts if `now` would be recent by then.
    """
    (per,), (at, now, end) = case.ints("per", least=1), case.ints("at now end")
    inside, counted = case.ints("inside counted", least=0)
    case.given(_lies_in(now, end, per), inside <= counted)
    counts = And(case(rates.is_recent, at, now, per), case(rates.is_recent, now, at, per))
    case.then(
        inside + If(_lies_in(at, end, per), 1, 0) <= counted + If(counts, 1, 0),
        "{at} and {now} both lie in the {per} s up to {end}, yet one does not count for the other.",
    )


def no_window_passes_its_rate(case: Case) -> None:
    """By induction over the requests in that window. It may be overfull already, by promises."""
    inside, counted, count, more = case.ints("inside counted count more", least=0)
    case.given(inside <= counted)
    left = case(rates.allowance, counted, count)
    story = "A rate allows {count}, and {counted} are in its window. {more} more "
    for what, admitted in (
        ("evictions", case(preemption.may_disrupt, more, left)),
        ("submissions", case(rates.may_queue, 0, more, left)),
    ):
        within = case(invariants.never_exceeded, inside, inside + more, count)
        case.when(admitted, within, f"{story}{what} are let through.")
        case.when(Or(more == 0, counted + more <= count), admitted, f"{story}{what} are refused.")


def only_what_is_past_is_forgotten(case: Case) -> None:
    (per,), (at, now, later) = case.ints("per", least=1), case.ints("at now later")
    recent = case(rates.is_recent, at, now, per)
    case.when(
        And(Not(recent), later >= now),
        Not(case(rates.is_recent, at, later, per)),
        "What happened at {at} is dropped at {now}, but counts at {later} in a window of {per} s.",
    )


def the_next_slot_is_the_first_with_room(case: Case) -> None:
    """A tally is in order. There is room once `displaced`, and so all before it, are out."""
    (per,), (now, displaced, older) = case.ints("per", least=1), case.ints("now displaced older")
    slot = case.name("slot", case(rates.next_slot, now, displaced, per))
    story = "At {now}, a window of {per} s must first lose {displaced}. The slot given, {slot}, is "
    case.when(
        older <= displaced,
        And(slot >= now, Not(case(rates.is_recent, older, slot, per))),
        story + "too soon.",
    )
    case.then(Or(slot == now, case(rates.is_recent, displaced, slot - 1, per)), story + "too late.")


def a_queue_never_passes_its_length(case: Case) -> None:
    """`ordinary` of the `waiting` jobs came through this limit and have not run yet.

    In one step some jobs go, others come by another way, and a submission is judged.
    """
    waiting, ordinary, most, arriving, gone, others = case.ints(
        "waiting ordinary most arriving gone others", least=0
    )
    case.given(gone <= ordinary, ordinary <= waiting, ordinary <= most)
    found = case.name("found", waiting - gone + others)
    admitted = case(rates.may_queue, found, arriving, most)
    added = If(admitted, arriving, 0)
    story = "{found} jobs wait, where {most} may. {arriving} more are "
    after = ordinary - gone + added
    case.then(And(after <= most, after <= found + added), story + "let in.")


RATES = Theorem(
    "rate-never-exceeded",
    "No window, wherever it begins, holds more evictions, submissions or retries than its rate "
    "allows. The time to try again is the first at which the window has room.",
    (
        "The rate stays the same, and no leader's clock is behind the last one's.",
        "Evictions for a promise, and submissions to a reserved place, count but are not stopped.",
        "A retry is placed where its delay begins. A gang is one submission and one retry.",
    ),
    (
        a_window_is_counted_in_full,
        no_window_passes_its_rate,
        only_what_is_past_is_forgotten,
        the_next_slot_is_the_first_with_room,
    ),
)
QUEUE = Theorem(
    "queue-is-bounded",
    "No submission takes a queue past its `max_pending`, or a reserved lane past its "
    "`reserved_pending`.",
    (
        "The limit stays the same.",
        "Jobs that wait again after an attempt, and those in reserved places, come on top.",
    ),
    (a_queue_never_passes_its_length,),
)
