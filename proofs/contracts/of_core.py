"""Contracts on the arithmetic of core/: timelines, and the ends of bookings."""

from apportion.core.reservations.timeline import Timeline
from apportion.core.state.bookings import Bookings, stored
from apportion.core.state.jobs import single_job
from apportion.core.state.work import Work, resolve
from apportion.spec.model.cluster import Cluster, Task
from apportion.spec.model.policy import ClassPolicy, Policy
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.rules import invariants, reservations

_Booking = tuple[int, int, int]  # Begin, until, amount.

_NO_TENANTS = TenantTree(Policy(), ())


def _timeline(*bookings: _Booking) -> Timeline:
    timeline = Timeline(0)
    for booking in bookings:
        timeline.book(*booking)
    return timeline


def _covering(instant: int, *bookings: _Booking) -> int:
    return sum(amount for begin, until, amount in bookings if begin <= instant < until)


def a_level_is_the_sum_of_the_bookings_that_cover_it(a: _Booking, b: _Booking, at: int) -> bool:
    """
    pre: 0 <= a[0] < a[1] and 0 <= b[0] < b[1] and at >= 0
    post: _
    """
    return _timeline(a, b).level(at) == _covering(at, a, b)


def a_peak_is_the_highest_level_in_its_stretch(a: _Booking, begin: int, until: int) -> bool:
    """
    pre: 0 <= a[0] < a[1] and 0 <= begin < until
    post: _
    """
    corners = [at for at in (begin, a[0], a[1]) if begin <= at < until]
    return _timeline(a).peak(begin, until) == max(_covering(at, a) for at in corners)


def bookings_add_up_at_a_peak_only_if_they_overlap(a: _Booking, b: _Booking, until: int) -> bool:
    """
    pre: 0 <= a[0] < a[1] <= until and 0 <= b[0] < b[1] <= until and a[2] > 0 and b[2] > 0
    post: _
    """
    overlap = reservations.outlasts(a[1], b[0]) and reservations.outlasts(b[1], a[0])
    return _timeline(a, b).peak(0, until) == (a[2] + b[2] if overlap else max(a[2], b[2]))


def taking_a_booking_back_leaves_nothing(a: _Booking, begin: int, until: int) -> bool:
    """
    pre: 0 <= a[0] <= a[1] and 0 <= begin <= until
    post: _
    """
    timeline = _timeline(a, (a[0], a[1], -a[2]))
    return timeline.level(begin) == timeline.peak(begin, until) == 0


def a_timeline_starts_with_the_bookings_that_outlast_now(
    a: tuple[int, int], b: tuple[int, int], at: int
) -> bool:
    """The ends become keys of a dict, where each value is a path, so they are kept few.

    pre: -1 <= a[0] <= 2 and -1 <= b[0] <= 2 and at >= 0
    post: _
    """
    return Timeline(0, [a, b]).level(at) == _covering(at, (0, *a), (0, *b))


def _booked(
    now: int,
    tick: int,
    terms: ClassPolicy,
    grace: int,
    *,
    started: int | None = None,
    until: int | None = None,
    terminating: bool = False,
) -> tuple[Bookings, Work]:
    task = Task(
        name="a/b",
        namespace="a",
        request={},
        class_name="c",
        priority=0,
        grace=grace,
        node=None if started is None else "n",
        started=started,
        until=until,
        terminating=terminating,
    )
    tenant = Tenant("a")
    work = resolve(task, Cluster(), (Policy(classes={"c": terms}), _NO_TENANTS), tenant, None, now)
    return Bookings(now, tick, {work: single_job(work)}), work


def only_work_that_neither_ends_nor_yields_is_booked_for_ever(
    yields: bool, preemptible: bool, max_runtime: int | None, now: int, grace: int
) -> bool:
    """
    pre: 0 <= now < 2**40 and 0 <= grace < 2**40 and 0 <= (max_runtime or 0) < 2**40
    post: _
    """
    terms = ClassPolicy(yields=yields, preemptible=preemptible, max_runtime=max_runtime)
    bookings, work = _booked(now, 10, terms, grace)
    endless = max_runtime is None and not (yields and preemptible)
    return bookings.is_endless(work) == endless == (stored(bookings.end(work)) is None)


def a_first_term_lasts_until_the_task_may_be_stopped(
    term: int, min_runtime: int, max_runtime: int | None, later: int, tick: int, grace: int
) -> bool:
    """
    pre: term > 0 and min_runtime >= 0 and later >= 0
    post: _
    """
    terms = ClassPolicy(yields=True, term=term, min_runtime=min_runtime, max_runtime=max_runtime)
    bookings, work = _booked(0, tick, terms, grace)
    over = reservations.term_is_over(later, bookings.end_if_started(work, 0), bookings.pace(work))
    overdue = max_runtime is not None and later >= max_runtime
    return over == (overdue or (later >= term and later >= min_runtime))


def a_promised_booking_covers_a_start_by_start_by(
    yields: bool, term: int, max_runtime: int | None, due: int, begin: int, tick: int, grace: int
) -> bool:
    """
    pre: due <= begin <= timing.start_by(due, tick)
    post: _
    """
    terms = ClassPolicy(yields=yields, term=term, max_runtime=max_runtime)
    bookings, work = _booked(0, tick, terms, grace)
    return bookings.end_if_started(work, begin) <= bookings.end_if_promised(work, due)


def a_renewal_passes_neither_a_promise_nor_the_maximum_runtime(
    yields: bool, term: int, max_runtime: int, now: int, due: int, tick: int, grace: int
) -> bool:
    """
    pre: now >= 0
    post: _
    """
    terms = ClassPolicy(yields=yields, term=term, max_runtime=max_runtime)
    bookings, work = _booked(now, tick, terms, grace, started=0)
    end = bookings.end_if_renewed(work, due)
    return end <= due and end <= reservations.booking_end(0, max_runtime, bookings.pace(work))


def a_task_that_is_still_there_is_still_booked(
    until: int | None, terminating: bool, max_runtime: int | None, now: int, tick: int, grace: int
) -> bool:
    """Even one that has overstayed; and stopping it never lengthens its booking.

    pre: 0 <= now < 2**40 and tick > 0 and grace >= 0
    post: _
    """
    terms = ClassPolicy(max_runtime=max_runtime)
    bookings, work = _booked(
        now, tick, terms, grace, started=0, until=until, terminating=terminating
    )
    end = bookings.end(work)
    return invariants.is_booked(now, end) and now <= bookings.end_if_stopped(work) <= end


def work_found_running_is_booked_to_the_end_of_its_current_term(
    min_runtime: int, now: int, tick: int, grace: int
) -> bool:
    """For the default term: dividing by a symbolic one is beyond the solver.

    pre: min_runtime >= 0 and now >= 0
    post: _
    """
    terms = ClassPolicy(yields=True, min_runtime=min_runtime)
    bookings, work = _booked(now, tick, terms, grace, started=0)
    first = max(terms.term, min_runtime)
    ends = bookings.recorded_end(work) - tick - grace
    on_a_boundary = ends >= first and (ends - first) % terms.term == 0
    return on_a_boundary and now <= ends and (ends == first or ends - terms.term < now)
