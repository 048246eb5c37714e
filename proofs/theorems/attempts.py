"""Theorems about one task between two attempts: whether it runs again, and how long it rests."""

from z3 import And, If, Implies, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem, smallest
from apportion.proofs.prover.tracer import Term
from apportion.spec.rules import rates, reservations


def attempts_are_bounded(case: Case) -> None:
    """By induction over the attempts that end without success. The first has spent nothing."""
    attempts, evictions, retried, retries = case.ints("attempts evictions retried retries", least=0)
    repeatable, evicted = case.bools("repeatable evicted")

    def holds(attempts: Term, evictions: Term, retried: Term) -> Term:
        counted = attempts == 1 + evictions + retried
        return And(counted, retried <= retries, Implies(Not(repeatable), attempts == 1))

    case.given(holds(attempts, evictions, retried))
    again = case(rates.may_retry, repeatable, evicted, retried, retries)
    story = (
        "A task (repeatable: {repeatable}) has spent {retried} of {retries} retries when an "
        "attempt ends (evicted: {evicted}). "
    )
    case.when(
        again,
        holds(attempts + 1, evictions + If(evicted, 1, 0), retried + If(evicted, 0, 1)),
        story + "It runs again.",
    )
    case.when(
        And(repeatable, Or(evicted, attempts - evictions <= retries)), again, story + "It fails."
    )


def lowered_retries_bind_at_once(case: Case) -> None:
    retried, retries = case.ints("retried retries", least=0)
    case.when(
        retried > retries,
        Not(case(rates.may_retry, True, False, retried, retries)),
        "A task has spent {retried} retries when they are lowered to {retries}, and gets another.",
    )


def delays_double_up_to_their_cap(case: Case) -> None:
    """By induction over the retries, from a previous delay of 0."""
    previous, first, longest = case.ints("previous first longest", least=0)
    least = smallest(first, longest)
    delay = case.name("delay", case(rates.next_delay, previous, first, longest))
    story = "Delays go from {first} s up to {longest} s. After one of {previous} s comes {delay} s."
    case.then(And(least <= delay, delay <= longest), story)
    case.when(previous == 0, delay == least, story)
    case.when(previous >= least, delay == smallest(2 * previous, longest), story)


def a_delay_ends(case: Case) -> None:
    (slot, now), (delay, jitter) = case.ints("slot now"), case.ints("delay jitter", least=0)
    resting = case(rates.is_resting, now, case(rates.retry_time, slot, delay, jitter))
    story = "A delay of {delay} s, less a jitter of {jitter} s, begins at {slot}. At {now} it "
    case.when(now >= slot + delay, Not(resting), story + "is not over.")
    case.when(now < slot, resting, story + "is over before it has begun.")
    case.when(And(2 * jitter <= delay, 2 * (now - slot) < delay), resting, story + "is over.")


def no_rest_outlasts_aging(case: Case) -> None:
    """For each member of a job. The job's wait begins last, and its `aging` is the longest."""
    gone, since, now, retry_at = case.ints("gone since now retry_at")
    cooldown, aging, job_aging = case.ints("cooldown aging job_aging", least=0)
    case.given(gone <= since, retry_at <= since, aging <= job_aging)
    cooling = case(rates.is_resting, now, case(rates.cooldown_end, gone, cooldown, aging))
    story = "A victim is gone at {gone}. Its cooldown is {cooldown} s and `aging` is {aging} s. "
    case.when(
        case(reservations.has_aged, now, since, job_aging),
        Not(Or(cooling, case(rates.is_resting, now, retry_at))),
        story + "At {now} it has aged, yet still rests and can be promised nothing.",
    )
    case.when(now < gone + smallest(cooldown, aging), cooling, story + "At {now} it is over.")


ATTEMPTS = Theorem(
    "attempts-are-bounded",
    "A task runs at most 1 + `retries` times, and once more for each eviction; it fails no sooner. "
    "One that is not repeatable runs once.",
    (
        "Its class's `retries` and `repeatable` stay the same. A change binds from then on.",
        "Without `retries`, lost work runs again without limit.",
    ),
    (attempts_are_bounded, lowered_retries_bind_at_once),
)
RESTS = Theorem(
    "delays-end",
    "Retry delays double up to their cap, and each is over that long after it begins. A cooldown "
    "is over once the job has aged, so it never delays a promise.",
    ("A retry delay begins when the rates have room, which a backlog of retries can put off.",),
    (delays_double_up_to_their_cap, a_delay_ends, no_rest_outlasts_aging),
)
