"""Room is not wasted: by the gate, by the kernel's count of one account, or by a silent holder."""

from z3 import And, If, Implies, Or

from apportion.proofs.prover.obligation import Case, Theorem, smallest
from apportion.spec.rules import capacity, invariants, leases


def freed_room_is_given_once(case: Case) -> None:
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


def a_punctual_holder_is_left_alone(case: Case) -> None:
    lease, (then, now) = case.record(leases.Lease, "lease"), case.ints("then now")
    terms = leases.LeaseTerms(*case.ints("duration", least=1), *case.ints("grace", least=0))
    renewed = case(leases.refreshed, lease, then)
    silent = case(leases.is_silent, renewed, now, terms)
    story = "A lease of {duration} s (held: {lease_held}) is renewed at {then}. At {now} it "
    case.then(silent == And(lease.held, now >= then + terms.duration), story + "is misjudged.")
    case.when(case(leases.has_expired, renewed, now, terms), silent, story + "expires unwarned.")
    asked, clock = case.ints("asked clock")
    drifts = case(invariants.drift_is_bounded, now - then, clock - asked)
    case.when(
        And(drifts, case(leases.has_expired, renewed, now, terms)),
        clock >= case(leases.gone_by, asked, terms),
        story + "expires before the watchdog of a holder that asked at {asked} is due.",
    )


NO_WASTE = Theorem(
    "room-is-not-wasted",
    "The gate refuses no fact, and a pass only for the cause that it gives: for room, only where "
    "an account would be overfull, now or when a promise falls due. The kernel's rules give the "
    "room of leaving tasks once, and lose none of it.",
    ("Headroom and an expired loan are accounts too. A job that rests asks for nothing.",),
    (freed_room_is_given_once, what_fits_is_let_in),
    topic="refusals",
)
LEASE_RETURNS = Theorem(
    "lease-is-recovered",
    "A holder that renews in time keeps its lease. The gate lets a silent one's expire exactly "
    "after the lease and the grace, and a margin of a tenth and a second.",
    (),
    (a_punctual_holder_is_left_alone,),
    topic="expiry",
)
