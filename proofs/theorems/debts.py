"""Theorems about what one tenant owes of one resource: its loans, and its past use."""

from z3 import And

from apportion.proofs.prover.obligation import Case, Theorem, largest, smallest
from apportion.spec.rules import capacity, preemption, rates


def a_frozen_tenant_gets_its_guarantee_and_no_more(case: Case) -> None:
    """By induction over a plan's starts: all that has `started` so far is guaranteed.

    So what the tenant borrows, which is `held` less `taken`, is what it was.
    """
    held, taken, guarantee, started = case.ints("held taken guarantee started", least=0)
    (amount,) = case.ints("amount", least=1)
    ceiling = case(rates.frozen_ceiling, held, taken, guarantee)
    admitted = case(capacity.may_post, held + started, amount, ceiling)
    guaranteed = case(preemption.fits_guarantee, taken + started, amount, guarantee)
    story = (
        "A frozen tenant holds {held}, and {taken} of its guarantee of {guarantee} is taken. It "
        "starts {started} more, and then a job of {amount}, which "
    )
    case.when(admitted, guaranteed, story + "borrows.")
    case.when(guaranteed, admitted, story + "is guaranteed, yet refused.")


def a_frozen_tenant_may_only_swap_its_loans(case: Case) -> None:
    held, taken, guarantee, freed = case.ints("held taken guarantee freed", least=0)
    (amount,) = case.ints("amount", least=1)
    ceiling = case(rates.frozen_ceiling, held, taken, guarantee)
    admitted = case(capacity.may_post, held - freed, amount, ceiling)
    case.given(freed <= held)
    story = (
        "A frozen tenant holds {held}, and {taken} of its guarantee of {guarantee} is taken. It "
        "evicts {freed} of its own for a job of {amount}, "
    )
    case.when(amount <= freed, admitted, story + "which is refused.")
    case.when(
        And(admitted, taken <= guarantee),
        held - freed + amount - guarantee <= held - taken,
        story + "and is then further over its guarantee than it had borrowed.",
    )


def mean_use_lies_between_past_and_present(case: Case) -> None:
    """So, by induction over the changes, it lies between the least and the most ever held."""
    past, held, kept = case.ints("past held kept", least=0)
    (whole,) = case.ints("whole", least=1)
    case.given(kept <= whole)
    blend = case.name("blend", case(rates.blended, past, held, kept, whole))
    story = (
        "A mean use of {past} fades to {kept} / {whole} while {held} is held. The new mean is "
        "{blend} / {whole}."
    )
    case.then(blend >= whole * smallest(past, held), story)
    case.then(blend <= whole * largest(past, held), story)
    case.when(kept == whole, blend == whole * past, story)
    case.when(kept + kept == whole, 2 * blend == whole * (past + held), story)
    case.when(kept == 0, blend == whole * held, story)


LOANS = Theorem(
    "expired-loan-does-not-grow",
    "A tenant that is frozen, as a loan has expired, grows by no more than the room in its "
    "guarantee. It can still fill that, and replace its own work.",
    (
        "Another tenant waits for what was lent; the trusted code decides that.",
        "One guarantee lists the resource, on no pool. Beside more, each one's room is allowed.",
        "A job with a binding promise, or that has evicted already, is outside the freeze.",
    ),
    (
        a_frozen_tenant_gets_its_guarantee_and_no_more,
        a_frozen_tenant_may_only_swap_its_loans,
    ),
)
MEAN_USE = Theorem(
    "past-use-fades",
    "A tenant's mean use lies between its past mean and what it holds, and is halfway after one "
    "half-life.",
    ("The part of the past that is kept is a half for each half-life. That figure is tested.",),
    (mean_use_lies_between_past_and_present,),
)
