"""Theorems about one account. A task posts to each of its accounts by the same rules."""

from z3 import And, If, Implies, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem, smallest
from apportion.spec.rules import capacity, invariants, reservations


def holds_at_first(case: Case) -> None:
    """Whatever is found on an account when the kernel takes over is tolerated, and no more."""
    found, ceiling = case.ints("found ceiling", least=0)
    case.then(
        case(invariants.never_exceeded, found, found, ceiling),
        "An account is found with {found} of {ceiling} in use, and that alone "
        "breaks the invariant.",
    )


def holds_after_each_event(case: Case) -> None:
    """A start, a release, or a change of the ceiling. A stop changes nothing until the release."""
    used, amount, ceiling, tolerated, new_ceiling = case.ints(
        "used amount ceiling tolerated new_ceiling", least=0
    )
    starts, released = case.bools("starts released")
    case.given(case(invariants.never_exceeded, tolerated, used, ceiling))
    admitted = And(starts, case(capacity.may_post, used, amount, ceiling))
    after = case.name("after", If(admitted, used + amount, If(released, used - amount, used)))
    story = (
        "The ceiling is {ceiling}, and {used} is in use. A job that asks for {amount} is let in. "
        "Now {after} is in use."
    )
    case.when(admitted, case(invariants.never_exceeded, used, after, ceiling), story)
    case.then(case(invariants.never_exceeded, tolerated, after, ceiling), story)
    case.then(
        case(invariants.never_exceeded, after, after, new_ceiling),
        "The ceiling changes to {new_ceiling} with {after} in use, which is then not tolerated.",
    )


def holds_in_any_order_of_release(case: Case) -> None:
    """Fix any instant, by which any of the leaving tasks have gone. Induct over a plan's starts.

    `real` is the use then, of the bound tasks and of the starts so far that have begun. `spare` is
    the room that the tasks which have gone left, and that no start so far was given.
    """
    real, held, spare, awaited, amount, ceiling, spent = case.ints(
        "real held spare awaited amount ceiling spent", least=0
    )
    (begun,) = case.bools("begun")
    given = smallest(amount, awaited)
    case.given(real <= held - spare, case(capacity.may_bind, held, awaited, amount, ceiling))
    case.given(
        spent <= given, spent <= spare, Implies(begun, And(awaited <= spare, spent == given))
    )
    after = case.name("after", If(begun, real + amount, real))
    held_after = case.name("held_after", case(capacity.held_after, held, awaited, amount))
    case.when(
        begun,
        case(invariants.never_exceeded, real, after, ceiling),
        "{held} of {ceiling} is held. A job that asks for {amount} waits for tasks that hold "
        "{awaited}. They go and it starts, so that {after} is in use.",
    )
    case.then(
        after <= held_after - (spare - spent),
        "A job that asks for {amount} waits for tasks that hold {awaited}. The kernel's count goes "
        "from {held} to {held_after}, so some room can be given twice.",
    )


def holds_at_every_future_instant(case: Case) -> None:
    load, peak, amount, ceiling = case.ints("load peak amount ceiling", least=0)
    instant, until = case.ints("instant until")
    covers = case(invariants.is_booked, instant, until)
    after = case.name("after", If(covers, load + amount, load))
    safe = case(invariants.never_exceeded, load, after, ceiling)
    case.when(
        And(Implies(covers, peak >= load), case(capacity.may_post, peak, amount, ceiling)),
        safe,
        "At time {instant}, {load} of {ceiling} is booked. A promise of {amount} is made over it.",
    )
    charged = case(reservations.outlasts, until, instant)
    case.when(
        Or(Not(charged), case(capacity.may_post, load, amount, ceiling)),
        safe,
        "A promise falls due at {instant}, when {load} of {ceiling} is booked. A job that asks for "
        "{amount} is let in until {until}.",
    )


def what_fits_is_let_in(case: Case) -> None:
    held, awaited, amount, ceiling = case.ints("held awaited amount ceiling", least=0)
    case.when(
        Or(amount == 0, held - awaited + amount <= ceiling),
        case(capacity.may_bind, held, awaited, amount, ceiling),
        "{held} of {ceiling} is held, and {awaited} of that is leaving. A job that asks for "
        "{amount} is refused.",
    )
    left = awaited - smallest(amount, awaited)
    case.then(
        case(capacity.held_after, held, awaited, amount) - left == held - awaited + amount,
        "A job that asks for {amount} waits for tasks that hold {awaited}, and room is lost.",
    )
    instant, until = case.ints("instant until")
    case.when(
        until <= instant,
        Not(case(reservations.outlasts, until, instant)),
        "A job that is gone by {until} is charged for a promise that is due at {instant}.",
    )


_OBLIGATIONS = (
    holds_at_first,
    holds_after_each_event,
    holds_in_any_order_of_release,
    holds_at_every_future_instant,
)
_HONOURED = "A task is bound only once all the tasks in its `after` are gone."
_ONE_SCHEDULER = "Nothing else binds tasks; what does is tolerated, as a lowered ceiling is."

QUOTA = Theorem(
    "quota-never-exceeded",
    "No tenant, at any vertex of the tree, and no ResourceQuota holds more than its limit. "
    "After a limit is lowered, use never rises while it is over.",
    (_HONOURED, _ONE_SCHEDULER),
    _OBLIGATIONS,
)
CAPACITY = Theorem(
    "capacity-never-exceeded",
    "No node holds more than it has, at any instant, stopping victims included and in whatever "
    "order they go. After a node shrinks, use never rises while it is over.",
    (_HONOURED, _ONE_SCHEDULER),
    _OBLIGATIONS,
)
NO_WASTE = Theorem(
    "room-is-not-wasted",
    "An account refuses only what does not fit, now or when a promise falls due.",
    ("Headroom and an expired loan are accounts too. A job that rests asks for nothing.",),
    (what_fits_is_let_in,),
)
