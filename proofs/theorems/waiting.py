"""Waiting is bounded: bookings end, promises are made and kept, and the horizon stays near.

`reach` is the largest lane span plus the largest grace. A promise is *open* until it is due.
"""

from z3 import And, If, Implies, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem, largest
from apportion.proofs.prover.tracer import Term
from apportion.proofs.theorems.attempts import no_rest_outlasts_aging
from apportion.spec.rules import capacity, invariants, reservations
from apportion.spec.rules.reservations import Pace


def _pace(case: Case) -> Pace:
    return Pace(*case.ints("tick", least=1), *case.ints("grace", least=0))


def _next_pass(case: Case, tick: Term) -> list[Term]:
    last, now = case.ints("last now")
    case.given(last <= now, now <= last + tick)
    return [last, now]


def a_task_gets_its_whole_term(case: Case) -> None:
    """So a term is not over when it begins, which the next obligation starts from."""
    pace, (begin, now), (runtime,) = (
        _pace(case),
        case.ints("begin now"),
        case.ints("runtime", least=1),
    )
    until = case.name("until", case(reservations.booking_end, begin, runtime, pace))
    over = case(reservations.term_is_over, now, until, pace)
    story = "A task starts at {begin} for {runtime} s, booked until {until}. At {now} its term "
    case.when(now >= begin + runtime, over, story + "is over, but the kernel lets it run on.")
    case.when(now < begin + runtime, Not(over), story + "is not over, but the kernel ends it.")


def a_task_is_gone_when_its_booking_ends(case: Case) -> None:
    pace, (until,) = _pace(case), case.ints("until")
    last, now = _next_pass(case, pace.tick)
    stopped = case.name("stopped", case(reservations.stopped_end, now, until, pace))
    case.when(
        Not(case(reservations.term_is_over, last, until, pace)),
        And(case(invariants.is_booked, now + pace.grace, until), stopped == now + pace.grace),
        "A task is booked until {until}, and the pass at {last} lets it run. "
        "Stopped at {now}, it is "
        "booked until {stopped}, though its grace is {grace} s.",
    )
    case.then(
        stopped <= until, "Stopping a task moves its booking's end from {until} to {stopped}."
    )


def a_renewal_never_takes_promised_room(case: Case) -> None:
    pace, (now, claimed), (term,) = (
        _pace(case),
        case.ints("now claimed"),
        case.ints("term", least=1),
    )
    until = case.name("until", case(reservations.renewed_end, now, term, claimed, pace))
    full = case(reservations.booking_end, now, term, pace)
    story = (
        "At {now} a term of {term} s is renewed until {until}. The room is promised from {claimed}."
    )
    case.then(And(until <= claimed, until <= full, Or(until == claimed, until == full)), story)
    case.then(
        case(reservations.may_starve, True, True, True),
        "Evictable work that yields is at the end of its term, yet cannot be "
        "stopped for a promise.",
    )


def a_promise_is_kept(case: Case) -> None:
    """Until it is due, the last pass is no later than `due`. That holds when it is made."""
    pace, (due, horizon) = _pace(case), case.ints("due horizon")
    last, now = _next_pass(case, pace.tick)
    runtime, booked, amount, ceiling = case.ints("runtime booked amount ceiling", least=0)
    case.when(
        case(reservations.may_promise, last, due, horizon),
        last <= due,
        "At {last} a job is promised a start at {due}, which is past.",
    )
    is_due, start_by = (
        case(reservations.is_due, now, due),
        case(reservations.start_by, due, pace.tick),
    )
    case.name("start_by", start_by)
    case.then(
        is_due == (now >= due), "At {now} the kernel misjudges a promise that is due at {due}."
    )
    on_time = And(last <= due, is_due)
    case.when(
        on_time,
        And(now <= start_by, case(invariants.promise_kept, start_by, due, pace.tick)),
        "A job is due at {due}, and is told {start_by}. With a tick of {tick} s "
        "it starts at {now}.",
    )
    promised = case.name("promised", case(reservations.promise_end, due, runtime, pace))
    case.when(
        on_time,
        case(reservations.booking_end, now, runtime, pace) <= promised,
        "A job that is due at {due} starts at {now}, and outstays its promise's end, {promised}.",
    )
    case.when(
        booked <= ceiling,
        case(capacity.may_post, booked - amount, amount, ceiling),
        "{booked} of {ceiling} is booked, a promise of {amount} included. The job is then refused.",
    )


def a_promise_can_always_be_made(case: Case) -> None:
    """By induction over the bookings: at the horizon only endless work is left."""
    now, so_far, until, horizon, due = case.ints("now so_far until horizon due")
    extended = case.name("extended", case(reservations.extended_horizon, so_far, until))
    case.then(
        extended == largest(so_far, until),
        "The horizon is {so_far}, a booking ends at {until}, and the horizon becomes {extended}.",
    )
    case.when(
        horizon >= extended,
        Not(case(reservations.outlasts, until, horizon)),
        "A booking that ends at {until} still counts at the horizon, {horizon}.",
    )
    endless, amount, ceiling = case.ints("endless amount ceiling", least=0)
    case.when(
        And(now <= due, due <= horizon, endless + amount <= ceiling),
        And(
            case(reservations.may_promise, now, due, horizon),
            case(capacity.may_post, endless, amount, ceiling),
        ),
        "A job of {amount} fits beside endless work of {endless} in {ceiling}. At {now}, with the "
        "horizon at {horizon}, it cannot be promised {due}.",
    )


def a_lane_has_one_open_promise(case: Case) -> None:
    """No event but a promise changes a lane. So this holds through a cancellation."""
    before, due, now, later_due = case.ints("before due now later_due")
    taken = case.name("taken", case(reservations.lane_taken_until, before, due))
    case.when(
        case(reservations.lane_is_free, now, case(reservations.lane_taken_until, taken, later_due)),
        And(now >= due, now >= before),
        "A lane was taken until {before} and has a promise due at {due}, yet is free at {now}.",
    )


def _reach(case: Case, pace: Pace) -> list[Term]:
    runtime, largest_span, largest_grace = case.ints("runtime largest_span largest_grace", least=0)
    span = case.name("span", case(reservations.lane_span, runtime, pace))
    case.given(span <= largest_span)
    return [runtime, span, largest_grace, case.name("reach", largest_span + largest_grace)]


def all_but_open_promises_end_within_reach(case: Case) -> None:
    pace, (now, begin, due, claimed) = _pace(case), case.ints("now begin due claimed")
    runtime, _, largest_grace, reach = _reach(case, pace)
    story = "At {now}, a task that runs for {runtime} s is booked for more than {reach} s ahead."
    case.when(
        begin <= now + largest_grace,
        case(reservations.booking_end, begin, runtime, pace) <= now + reach,
        story,
    )
    case.then(case(reservations.renewed_end, now, runtime, claimed, pace) <= now + reach, story)
    case.when(now >= due, case(reservations.promise_end, due, runtime, pace) <= now + reach, story)


def an_open_promise_is_due_within_the_spans_before_it(case: Case) -> None:
    """By induction over open promises, oldest first. Each is due by the end of some booking.

    That booking ends within reach, or is an older open promise. `spans` adds up the lane spans of
    the open promises older than this one; `older_spans`, of those older than that one.
    """
    pace, (made, now, due, horizon, older_due) = (
        _pace(case),
        case.ints("made now due horizon older_due"),
    )
    runtime, span, _, reach = _reach(case, pace)
    spans, older_spans = case.ints("spans older_spans", least=0)
    case.given(made <= now, case(reservations.may_promise, made, due, horizon))
    stacked = And(
        horizon <= case(reservations.promise_end, older_due, runtime, pace),
        older_due <= now + reach + older_spans,
        spans >= older_spans + span,
    )
    story = (
        "At {made}, with the horizon at {horizon}, a job is promised {due}: too far beyond {now}."
    )
    case.when(horizon <= now + reach, due <= now + reach + spans, story)
    case.when(stacked, due <= now + reach + spans, story)


def the_deadline_never_recedes(case: Case) -> None:
    """The ranking argument, for any waiting job. Its rank is its deadline less the time.

    Each pass, the lane's head is promised a time if the lane is free and the head has aged. The
    head is this job, or one of those ahead of it, of which any may be cancelled at any time.
    """
    (tick,), (since, free_at, due) = case.ints("tick", least=1), case.ints("since free_at due")
    aging, ahead, left, largest_span, largest_grace, others = case.ints(
        "aging ahead left largest_span largest_grace others", least=0
    )
    (older_one_is_head,) = case.bools("older_one_is_head")
    last, now = _next_pass(case, tick)
    bound = case.name(
        "bound", case(reservations.wait_bound, largest_span, largest_grace, others, tick)
    )
    aged_at = since + aging
    deadline = case.name(
        "deadline", case(reservations.latest_start, aged_at, free_at, ahead, bound)
    )
    # True on arrival, since no pass has come after `since` by then.
    case.given(last <= largest(aged_at, free_at), left <= ahead)
    # From the two obligations before this one.
    case.given(now <= due, due <= now + largest_span + largest_grace + others)

    free = case(reservations.lane_is_free, now, free_at)
    to_another = And(free, left > 0, older_one_is_head)
    to_this_job = And(free, Not(to_another), case(reservations.has_aged, now, since, aging))
    free_after = If(to_another, case(reservations.lane_taken_until, free_at, due), free_at)
    ahead_after = If(to_another, left - 1, left)
    story = (
        "A job has waited since {since}, with `aging` {aging} s and {ahead} jobs "
        "ahead. Its lane is "
        "free from {free_at}, and B is {bound} s, so it must start by {deadline}. At {now} "
    )
    case.when(
        to_this_job,
        case(reservations.start_by, due, tick) <= deadline,
        story + "it is promised {due}.",
    )
    case.when(to_this_job, now >= aged_at, story + "it is promised room before it has aged.")
    case.when(
        Not(to_this_job),
        And(now <= largest(aged_at, free_after), now <= deadline),
        story + "it is passed over.",
    )
    case.when(
        Not(to_this_job),
        case(reservations.latest_start, aged_at, free_after, ahead_after, bound) <= deadline,
        story + "the job ahead is promised {due}, and the deadline recedes.",
    )
    case.then(
        Implies(And(now >= aged_at, now >= free_at), Or(to_another, to_this_job)),
        story + "the lane is free and the job has aged, yet nothing is promised.",
    )


def the_bound_is_the_documented_one(case: Case) -> None:
    pace = _pace(case)
    runtime, span, grace, others, ahead = case.ints(
        "runtime span largest_grace others ahead", least=0
    )
    aged_at, free_at, bound = case.ints("aged_at free_at bound")
    story = "The code's bound is not the one in the docs."
    booking = runtime + pace.tick + pace.grace
    case.then(case(reservations.lane_span, runtime, pace) == pace.tick + booking, story)
    total = case(reservations.wait_bound, span, grace, others, pace.tick)
    case.then(total == span + grace + others + 2 * pace.tick, story)
    latest = case(reservations.latest_start, aged_at, free_at, ahead, bound)
    case.then(latest == largest(aged_at, free_at) + bound + ahead * bound, story)


BOUNDED_WAIT = Theorem(
    "bounded-wait",
    "A promised job starts by its `start_by`. Whatever the proposer does, and whichever jobs are "
    "cancelled, a job starts by max(submit + aging, when its lane is free) + (jobs ahead + 1) x B.",
    (
        "The kernel makes a pass at least every `tick`.",
        "A task is gone, and the kernel has heard so, within its grace. No disruption budget "
        "forbids stopping it.",
        "No node is lost, shrinks or is closed to the job, and the policy does not change. Such a "
        "loss moves or withdraws the promise, by an event.",
        "The job may claim, keeps its members, and fits beside the endless work on its nodes and "
        "under its limits. `bounded_pool` keeps endless work off those nodes. If the job cannot "
        "be taken back, rule 8 lets it start.",
        "The jobs in other lanes that are promised room end or yield, as `bounded_pool` ensures.",
        "No job ahead of it splits into several. A new or evicted task joins a lane at its end.",
        "After a retry, a job's wait counts from the end of its delay, and so do the jobs ahead.",
        "The jobs of its lane have one `aging`. B counts the classes that jobs keep from earlier "
        "policies. Class limits and headroom are among its limits.",
        "The job was not refused at the door.",
    ),
    (
        a_task_gets_its_whole_term,
        a_task_is_gone_when_its_booking_ends,
        a_renewal_never_takes_promised_room,
        a_promise_is_kept,
        a_promise_can_always_be_made,
        a_lane_has_one_open_promise,
        all_but_open_promises_end_within_reach,
        an_open_promise_is_due_within_the_spans_before_it,
        no_rest_outlasts_aging,
        the_deadline_never_recedes,
        the_bound_is_the_documented_one,
    ),
)
