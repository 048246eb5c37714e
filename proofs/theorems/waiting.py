"""Waiting is bounded: one transition system, from an empty calendar to the theorem's sentence.

Its steps model the kernel's pass, with the real rules as their guards and effects. It follows any
one job, one account that the job needs, and one booked task. The lanes are the job's own, the one
that acts, and any number more, which enter only through sums. A lane's turn is one step: the
guaranteed jobs are promised room by the horizon, and then its head by the horizon after those.

Three laws of finite sums are taken as given: a sum splits into one term and the rest; it lies
between the sums of its terms' bounds; and so it is no more than a sum of larger terms.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from z3 import And, Function, If, Implies, IntSort, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem, largest
from apportion.proofs.prover.tracer import Term
from apportion.proofs.theorems.attempts import no_rest_outlasts_aging
from apportion.spec.rules import capacity, invariants, reservations
from apportion.spec.rules.reservations import Pace

State = Any
Step = tuple[str, Term, State]  # What happens, on which condition, and the state after.
_ABSENT, _WAITING, _PROMISED, _STARTED = range(4)
_NUMBERS = (
    "now last_end own_due other_due phase since ahead deadline due began booked until gone_at"
)
_STORY = (
    "At {now}, with a tick of {tick} s and B = {bound} s, a job in phase {phase} (1: waiting, 2: "
    "promised {due}) has {ahead} ahead and must start by {deadline}. Its lane is taken until "
    "{own_due}, and the bookings end by {last_end}; one ends at {until}. "
)


def _but(state: State, **changes: Term) -> State:
    return SimpleNamespace(**vars(state) | changes)


class _System:
    """`served`: the pass at `now` is made. `booked`: what others hold at the job's due time."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.tick, self.runtime, self.amount = case.ints("tick runtime amount", least=1)
        self.aging, self.endless, self.ceiling = case.ints("aging endless ceiling", least=0)
        widest, self.wait, grace, far_spans = case.ints("w largest_grace grace far_spans", least=0)
        self.pace, self.reach = Pace(self.tick, grace), widest + self.wait
        runtimes = case.ints("own_runtime other_runtime any_runtime", least=1)
        paces = [Pace(self.tick, g) for g in case.ints("own_grace other_grace any_grace", least=0)]
        self.lanes, self.far_spans = list(zip(runtimes, paces, strict=True)), far_spans
        spans = [case(reservations.lane_span, *each) for each in self.lanes]
        spans.append(case(reservations.lane_span, self.runtime, self.pace))
        (self.has_other,) = case.bools("has_other")
        (self.owed,) = case.ints("owed_span", least=0)
        self.other_turn = case(reservations.turn_span, spans[1], self.owed)
        others = If(self.has_other, self.other_turn, 0) + far_spans
        self.bound = case(reservations.wait_bound, widest, self.wait, self.owed, others, self.tick)
        spans.append(self.owed)
        case.name("bound", self.bound)
        case.given(*(span <= widest for span in spans), self.endless + self.amount <= self.ceiling)
        self.far = Function("far", IntSort(), IntSort())  # `beyond`, summed over the other lanes.
        state = zip(_NUMBERS.split(), case.ints(_NUMBERS), strict=True)
        served, stopping = case.bools("served stopping")
        self.state = SimpleNamespace(**dict(state), served=served, stopping=stopping)

    def turn_end(self, lane: int, due: Term) -> Term:
        """By when all promises of a turn end, if the last of them is due then."""
        return largest(self.case(reservations.promise_end, due, *self.lanes[lane]), due + self.owed)

    def beyond(self, lane: int, due: Term, mark: Term) -> Term:
        """How much of a lane's latest turn lies after `mark`."""
        return largest(0, self.turn_end(lane, due) - largest(due - self.owed, mark))

    def is_near(self, s: State, mark: Term) -> Term:
        """Out of reach, the calendar is filled only by promises, at most one turn a lane."""
        self.case.given(self.far(mark) >= 0, self.far(mark) <= self.far_spans)
        other = If(self.has_other, self.beyond(1, s.other_due, mark), 0)
        filled = self.beyond(0, s.own_due, mark) + other + self.far(mark)
        return Implies(mark >= s.now + self.reach, s.last_end <= mark + filled)

    def holds(self, s: State, mark: Term) -> Term:
        case, aged_at = self.case, s.since + self.aging
        last_pass = If(s.served, s.now, s.now - self.tick)  # Or later.
        latest = case(reservations.latest_start, aged_at, s.own_due, s.ahead, self.bound)
        waits = And(s.ahead >= 0, latest <= s.deadline, last_pass <= largest(aged_at, s.own_due))
        start_by = case(reservations.start_by, s.due, self.tick)
        has_room = And(last_pass <= s.due, s.booked + self.amount <= self.ceiling)
        runs = Not(case(reservations.term_is_over, last_pass, s.until, self.pace))
        return And(
            self.is_near(s, mark),
            Implies(s.phase == _WAITING, waits),
            Implies(s.phase >= _PROMISED, start_by <= s.deadline),
            Implies(s.phase == _PROMISED, has_room),
            Implies(s.phase >= _STARTED, And(s.due <= s.began, s.began <= start_by)),
            If(s.stopping, s.gone_at == s.until, runs),
            s.until <= s.last_end,
        )

    def booking(self, s: State, until: Term, size: Term) -> tuple[Term, State]:
        """Room is taken until then, unless the job's promise needs it."""
        counts = And(s.phase == _PROMISED, self.case(reservations.outlasts, until, s.due))
        fits = self.case(capacity.may_post, s.booked + self.amount, size, self.ceiling)
        last_end = self.case(reservations.extended_horizon, s.last_end, until)
        booked = s.booked + If(counts, size, 0)
        return Implies(counts, fits), _but(s, last_end=last_end, booked=booked)

    def promise(
        self, s: State, lane: int, due: Term, horizon: Term, size: Term
    ) -> tuple[Term, State]:
        case, name = self.case, ("own_due", "other_due")[lane]
        may, after = self.booking(s, self.turn_end(lane, due), size)
        taken = case(reservations.lane_taken_until, getattr(s, name), due)
        is_free = case(reservations.lane_is_free, s.now, getattr(s, name))
        later = horizon + self.owed
        in_time = Or(due == later, case(reservations.may_promise, s.now, due, later))
        return And(may, is_free, in_time), _but(after, **{name: taken})

    def steps(self, s: State) -> Iterator[Step]:
        case, (later, count, size) = self.case, self.case.ints("later count size", least=0)
        due, horizon, blocked_at = case.ints("new_due horizon blocked_at")
        case.given(
            s.now <= horizon, horizon <= case(reservations.extended_horizon, s.now, s.last_end)
        )
        soon = And(s.served, later <= self.tick)
        yield "time passes", soon, _but(s, now=s.now + later, served=False)
        since = s.now + later
        deadline = case(reservations.latest_start, since + self.aging, s.own_due, count, self.bound)
        arrived = _but(s, phase=_WAITING, since=since, ahead=count, deadline=deadline)
        yield "the job is submitted", And(soon, s.phase == _ABSENT), arrived
        yield "jobs ahead start or are cancelled", count <= s.ahead, _but(s, ahead=count)
        end = case(reservations.booking_end, s.now + later, *self.lanes[2])
        may, after = self.booking(s, end, size)
        yield "some task is booked", And(may, later <= self.wait), after
        end = case(reservations.booking_end, s.now, self.runtime, self.pace)
        may, after = self.booking(s, end, size)
        yield "the followed task starts", may, _but(after, until=end, stopping=False)
        may, after = self.promise(s, 0, due, horizon, size)
        yield "its lane serves another job", And(may, s.phase != _WAITING), after
        may, after = self.promise(s, 1, due, horizon, size)
        yield "another lane is promised room", And(may, self.has_other), after
        (level,) = case.ints("level", least=0)
        fits = And(s.phase == _WAITING, case(capacity.may_post, level, self.amount, self.ceiling))
        early = And(fits, case(reservations.may_promise, s.now, due, horizon))
        yield (
            "it is promised room for its guarantee",
            early,
            _but(s, phase=_PROMISED, due=due, booked=level),
        )
        for what, may, after in self.services(s, due, horizon, size):
            over = And(Not(s.stopping), case(reservations.term_is_over, s.now, s.until, self.pace))
            after, may = _but(after, served=True), And(may, Not(s.served))
            yield f"{what}, and a task runs on", And(may, Not(over)), after
            end = case(reservations.stopped_end, s.now, s.until, self.pace)
            stopped = _but(after, until=end, stopping=True, gone_at=s.now + self.pace.grace)
            yield f"{what}, and a task is stopped", And(may, Not(s.stopping)), stopped
        end = case(reservations.renewed_end, s.now, self.runtime, blocked_at, self.pace)
        may, after = self.booking(s, end, size)
        lasts = And(Not(s.stopping), Not(case(reservations.term_is_over, s.now, end, self.pace)))
        yield "a term is renewed", And(Or(may, blocked_at <= s.due), lasts), _but(after, until=end)

    def services(self, s: State, due: Term, horizon: Term, size: Term) -> Iterator[Step]:
        """What a pass does in the job's lane. It leaves the job only if the rules bid it."""
        case, waits = self.case, s.phase == _WAITING
        may, after = self.promise(s, 0, due, horizon, size)
        may_pass = And(may, waits, s.ahead > 0)
        yield "a job ahead is promised room", may_pass, _but(after, ahead=s.ahead - 1)
        (level,) = case.ints("level", least=0)
        case.given(Implies(due == horizon + self.owed, level <= self.endless))
        (own,) = case.ints("promised_due")
        aged = And(waits, case(reservations.has_aged, s.now, s.since, self.aging))
        fits = case(capacity.may_post, level, self.amount, self.ceiling)
        mine = _but(after, phase=_PROMISED, due=own, booked=level)
        yield "the job is promised room", And(may, aged, fits, s.now <= own, own <= due), mine
        (held,) = case.ints("held", least=0)
        case.given(Implies(And(s.phase == _PROMISED, s.now >= s.due), held <= s.booked))
        is_due = And(s.phase == _PROMISED, case(reservations.is_due, s.now, s.due))
        starts = And(is_due, case(capacity.may_post, held, self.amount, self.ceiling))
        yield "the job starts", starts, _but(s, phase=_STARTED, began=s.now)
        free = case(reservations.lane_is_free, s.now, s.own_due)
        has_room = case(capacity.may_post, self.endless, self.amount, self.ceiling)
        yield "the job is left", Not(Or(starts, And(aged, free, has_room))), s


def every_job_starts_in_time(case: Case) -> None:
    system, (mark,) = _System(case), case.ints("mark")
    s, pace = system.state, system.pace
    first = _but(s, phase=_ABSENT, last_end=s.now, stopping=True, until=s.now, gone_at=s.now)
    case.then(system.holds(first, mark), "The invariant is false of an empty calendar.")
    # It holds for every mark, of which three are needed.
    marks = (instant + system.reach for instant in (s.now, s.own_due))
    holds = And(system.holds(s, mark), *(system.is_near(s, each) for each in marks))
    for what, may, after in system.steps(s):
        case.when(And(holds, may), system.holds(after, mark), f"{_STORY}Then {what}: too late.")
    start_by = case(reservations.start_by, s.due, system.tick)
    kept = And(s.began <= start_by, case(invariants.promise_kept, s.began, s.due, system.tick))
    case.when(
        And(holds, s.phase == _STARTED),
        And(kept, s.began <= s.deadline),
        _STORY + "It started late.",
    )
    waits = Or(s.phase == _WAITING, s.phase == _PROMISED)
    case.when(And(holds, waits), s.now <= s.deadline, _STORY + "It still waits.")
    # Term by term, what the steps take of sums: `far`, `held` and `level`.
    filled, span = system.beyond(1, s.other_due, mark), system.other_turn
    case.then(filled <= span, "A turn is longer than its lane's span.")
    case.when(mark <= s.other_due - system.owed, filled == span, "A turn's span is overstated.")
    there = And(holds, Or(Not(s.stopping), s.now < s.gone_at), s.due <= s.now)
    case.when(
        there, case(reservations.outlasts, s.until, s.due), _STORY + "That task is not counted."
    )
    horizon = case(reservations.extended_horizon, s.now, s.last_end)
    ended = Not(case(reservations.outlasts, s.until, horizon))
    allowed = case(reservations.may_promise, s.now, horizon, horizon)
    case.when(holds, And(ended, allowed), _STORY + "The horizon cannot be promised.")
    covered = case(reservations.booking_end, s.began, system.runtime, pace)
    promised = case(reservations.promise_end, s.due, system.runtime, pace)
    case.when(And(holds, s.phase == _STARTED), covered <= promised, "A job outstays its promise.")


def a_task_gets_its_whole_term(case: Case) -> None:
    pace = Pace(*case.ints("tick", least=1), *case.ints("grace", least=0))
    begin, now, blocked_at, runtime = case.ints("begin now blocked_at runtime", least=1)
    until = case(reservations.renewed_end, begin, runtime, blocked_at, pace)
    case.when(
        blocked_at >= case(reservations.booking_end, begin, runtime, pace),
        case(reservations.term_is_over, now, until, pace) == (now >= begin + runtime),
        "A term of {runtime} s begins at {begin}, and is misjudged at {now}.",
    )


def the_bound_is_the_stated_one(case: Case) -> None:
    """The induction would also hold of a looser bound than the one that users are told."""
    tick, grace, runtime, widest, owed, others = case.ints("tick grace runtime w owed others")
    aged_at, free_at, ahead = case.ints("aged_at free_at ahead")
    span = case(reservations.lane_span, runtime, Pace(tick, grace))
    case.then(span == runtime + grace + 2 * tick, "A span is not a runtime, a grace and two ticks.")
    bound = case(reservations.wait_bound, widest, grace, owed, others, tick)
    case.then(bound == widest + grace + owed + others + 2 * tick, "B is not as stated.")
    (each,) = case.ints("bound")
    latest = case(reservations.latest_start, aged_at, free_at, ahead, each)
    case.then(latest == largest(aged_at, free_at) + ahead * each + each, "The deadline is later.")


BOUNDED_WAIT = Theorem(
    "bounded-wait",
    "Under a policy that sets `aging`, a promised job starts by its `start_by`. Whatever the "
    "proposer does, and whichever jobs are cancelled, a job starts by max(submit + aging, when its "
    "lane is free) + (jobs ahead + 1) x B.",
    (
        "The kernel's pass takes the steps of a model that is written to match it. A running "
        "scheduler checks the outcome, and raises an alarm.",
        "The kernel makes a pass at least every `tick`.",
        "A task is gone, and the kernel has heard so, within its grace. No disruption budget "
        "forbids stopping it.",
        "No node is lost, shrinks or is closed to the job, and the policy does not change. Such a "
        "loss moves or withdraws the promise, by an event.",
        "No maintenance window closes the job's nodes, or those of a job promised ahead of it.",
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
        every_job_starts_in_time,
        a_task_gets_its_whole_term,
        the_bound_is_the_stated_one,
        no_rest_outlasts_aging,
    ),
)
