"""Nobody is evicted for nothing: one account, from a job's nomination to its start (rule 7)."""

from z3 import And, Not

from apportion.proofs.prover.obligation import Case, Theorem
from apportion.proofs.prover.tracer import Term
from apportion.spec.rules import capacity

_STORY = (
    "Of {ceiling}, tasks that stay hold {staying} and leaving ones {leaving}. A job is nominated "
    "for {amount}, and others for {others}. "
)


def a_nominee_keeps_its_room(case: Case) -> None:
    """By induction over what happens meanwhile: all nominees fit beside the tasks that stay."""
    staying, leaving, others, ceiling, size, freed = case.ints(
        "staying leaving others ceiling size freed", least=0
    )
    (amount,) = case.ints("amount", least=1)
    case.given(freed <= staying)

    def holds(staying: Term, others: Term) -> Term:
        return staying + others + amount <= ceiling

    case.when(
        case(capacity.may_post, staying - freed + others, amount, ceiling),
        holds(staying - freed, others),
        _STORY + "It has evicted {freed}, which is too little for it.",
    )
    kept = holds(staying, others)
    admitted = case(capacity.may_post, staying - freed + others + amount, size, ceiling)
    for what, after in (
        ("starts", holds(staying - freed + size, others)),
        ("is nominated", holds(staying - freed, others + size)),
    ):
        case.when(And(kept, admitted), after, f"{_STORY}A job of {{size}} {what} in its room.")
    case.when(
        And(kept, size <= others),
        And(holds(staying + size, others - size), holds(staying - freed, others - size)),
        _STORY + "It loses its room when another nominee starts, or a task ends.",
    )
    case.when(
        kept,
        case(capacity.may_bind, staying + leaving + others, leaving, amount, ceiling),
        _STORY + "It is refused once the leaving tasks are gone.",
    )


def no_passing_limit_shuts_a_nominee_out(case: Case) -> None:
    """An expired loan or a `lending_limit` can set any ceiling, anew in each cycle."""
    staying, others, ceiling = case.ints("staying others ceiling", least=0)
    amount, size = case.ints("amount size", least=1)
    lifted = case(capacity.ceiling_for_nominees, ceiling, staying, others + amount)
    story = "A tenant that holds {staying} is held to {ceiling} for one cycle. Its job of {amount} "
    case.then(
        case(capacity.may_post, staying + others, amount, lifted),
        story + "has evicted already, and is refused.",
    )
    fits, would = (
        case(capacity.may_post, staying + others + amount, size, each) for each in (lifted, ceiling)
    )
    case.then(Not(fits != would), story + "is let in, and a job of {size} is then misjudged.")


EVICTOR_STARTS = Theorem(
    "evictor-starts",
    "A job that evicts keeps its room, on its nodes and under its limits, and starts once its "
    "victims are gone. No other start, expired loan or `lending_limit` can take that room.",
    (
        "The job is not cancelled, its nodes stay open to it, no limit above it is lowered, and no "
        "other scheduler takes the room.",
        "Its victims are gone within their grace. One that is not counts as fixed load.",
        "Other nominees do not delay it into room that a binding promise needs.",
        "Its required affinity and spread still hold. A pod that it must be near can end, and one "
        "that counts towards its spread can start meanwhile.",
    ),
    (a_nominee_keeps_its_room, no_passing_limit_shuts_a_nominee_out),
)
