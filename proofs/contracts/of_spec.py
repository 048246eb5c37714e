"""Contracts on spec/. Integers are unbounded unless a `pre:` line bounds them."""

from crosshair import realize

from apportion.spec.model import amounts
from apportion.spec.model.constraints import Requirement
from apportion.spec.model.events import EvictionReason
from apportion.spec.rules import capacity, invariants, leases, preemption, reservations
from apportion.spec.rules.leases import Lease, LeaseTerms
from apportion.spec.rules.preemption import Challenger, Incumbent, Kinship
from apportion.spec.rules.reservations import Pace


def posting_is_allowed_exactly_when_it_is_safe(used: int, amount: int, ceiling: int) -> bool:
    """
    pre: amount >= 0
    post: _
    """
    safe = invariants.never_exceeded(used, used + amount, ceiling)
    return capacity.may_post(used, amount, ceiling) == safe


def two_postings_fit_exactly_when_their_sum_does(used: int, a: int, b: int, ceiling: int) -> bool:
    """
    pre: a >= 0 and b >= 0
    post: _
    """
    in_turn = capacity.may_post(used, a, ceiling) and capacity.may_post(used + a, b, ceiling)
    return in_turn == capacity.may_post(used, a + b, ceiling)


def unmet_is_the_least_to_take_back(before: int, posted: int, ceiling: int, back: int) -> bool:
    """
    pre: 0 <= back <= posted
    post: _
    """
    enough = back >= capacity.unmet(before + posted, posted, ceiling)
    return enough == capacity.may_post(before, posted - back, ceiling)


def binding_never_overfills(held: int, awaited: int, amount: int, ceiling: int) -> bool:
    """
    pre: 0 <= awaited <= held and amount >= 0
    pre: rules.may_bind(held, awaited, amount, ceiling)
    post: _
    """
    after = capacity.held_after(held, awaited, amount)
    covers_both = after >= held and after >= held - awaited + amount
    return covers_both and invariants.never_exceeded(held, after, ceiling)


def a_gang_with_members_is_whole_only_at_its_minimum(members: int, minimum: int) -> bool:
    """
    pre: members > 0
    post: _
    """
    whole = preemption.is_whole(members, minimum) == invariants.started_whole(members, minimum)
    return whole and preemption.is_whole(0, minimum)


def what_does_not_spill_fits_the_guarantee(permanent: int, unpromised: int) -> bool:
    """
    pre: permanent >= 0 and unpromised >= 0
    post: _
    """
    spilled = capacity.spill(permanent, unpromised)
    least = spilled == 0 or not preemption.fits_guarantee(permanent - spilled, 1, unpromised)
    return spilled >= 0 and least and preemption.fits_guarantee(0, permanent - spilled, unpromised)


def seats_go_to_the_fixed_then_the_urgent_then_the_old(
    high: int, low: int, early: int, late: int, preemptible: bool
) -> bool:
    """
    pre: high > low and early < late
    post: _
    """
    seat = preemption.seat_order
    return (
        seat(False, low, late) < seat(True, high, early)
        and seat(preemptible, high, late) < seat(preemptible, low, early)
        and seat(preemptible, low, early) < seat(preemptible, low, late)
    )


def no_two_jobs_may_evict_each_other(
    one: tuple[int, int], other: tuple[int, int], kinship: tuple[bool, int, bool]
) -> bool:
    """Each job is a priority and a standing.

    post: _
    """
    kin = Kinship(*kinship)
    forth = preemption.eviction_reason(Challenger(*one, True), Incumbent(*other, True), kin)
    back = preemption.eviction_reason(Challenger(*other, True), Incumbent(*one, True), kin)
    return forth is None or back is None


def another_tenant_never_evicts_guaranteed_work(
    job: tuple[int, int, bool], victim: tuple[int, int, bool], depth: int, is_global: bool
) -> bool:
    """
    pre: rules.is_guaranteed(victim[1], depth)
    post: _
    """
    kin = Kinship(False, depth, is_global)
    return preemption.eviction_reason(Challenger(*job), Incumbent(*victim), kin) is None


def every_eviction_gains_standing_or_priority(
    job: tuple[int, int, bool], victim: tuple[int, int, bool], kinship: tuple[bool, int, bool]
) -> bool:
    """
    post: _
    """
    new, old = Challenger(*job), Incumbent(*victim)
    reason = preemption.eviction_reason(new, old, Kinship(*kinship))
    if reason is EvictionReason.RECLAIM:
        return new.standing > old.standing
    return reason is None or (new.standing >= old.standing and new.priority > old.priority)


def a_term_is_over_exactly_when_its_runtime_is(
    begin: int, runtime: int, now: int, tick: int, grace: int
) -> bool:
    """
    post: _
    """
    pace = Pace(tick, grace)
    until = reservations.booking_end(begin, runtime, pace)
    return reservations.term_is_over(now, until, pace) == (now - begin >= runtime)


def the_next_pass_can_still_give_the_whole_grace(
    last: int, now: int, until: int, tick: int, grace: int
) -> bool:
    """
    pre: grace >= 0 and last <= now <= last + tick
    pre: not timing.term_is_over(last, until, Pace(tick, grace))
    post: _
    """
    end = reservations.stopped_end(now, until, Pace(tick, grace))
    return end == now + grace and invariants.is_booked(end, until)


def a_renewal_never_reaches_into_a_promise(
    now: int, runtime: int, due: int, tick: int, grace: int
) -> bool:
    """
    post: _
    """
    pace = Pace(tick, grace)
    end = reservations.renewed_end(now, runtime, due, pace)
    return not reservations.outlasts(end, due) and end in (
        due,
        reservations.booking_end(now, runtime, pace),
    )


def a_promise_covers_a_start_at_any_pass_in_time(
    due: int, last: int, now: int, runtime: int, tick: int, grace: int
) -> bool:
    """
    pre: not timing.is_due(last, due) and timing.is_due(now, due) and now <= last + tick
    post: _
    """
    pace = Pace(tick, grace)
    covered = reservations.booking_end(now, runtime, pace) <= reservations.promise_end(
        due, runtime, pace
    )
    return (
        covered
        and now <= reservations.start_by(due, tick)
        and invariants.promise_kept(now, due, tick)
    )


def a_promise_pushes_the_horizon_by_at_most_its_lanes_span(
    now: int, due: int, horizon: int, runtime: int, tick: int, grace: int
) -> bool:
    """
    pre: runtime >= 0 and tick >= 0 and grace >= 0
    pre: timing.may_promise(now, due, horizon)
    post: _
    """
    pace = Pace(tick, grace)
    pushed = reservations.extended_horizon(horizon, reservations.promise_end(due, runtime, pace))
    return horizon <= pushed <= horizon + reservations.lane_span(runtime, pace)


def a_lane_is_free_exactly_when_all_its_promises_are_due(now: int, old: int, due: int) -> bool:
    """
    post: _
    """
    free = reservations.lane_is_free(now, reservations.lane_taken_until(old, due))
    return free == (reservations.is_due(now, old) and reservations.is_due(now, due))


def the_latest_start_holds_as_the_lane_moves_up(
    aged: int, free: int, freed_next: int, ahead: int, bound: int
) -> bool:
    """
    pre: ahead > 0 and bound >= 0 and freed_next <= timing.latest_start(aged, free, 0, bound)
    post: _
    """
    later = reservations.latest_start(aged, freed_next, ahead - 1, bound)
    return later <= reservations.latest_start(aged, free, ahead, bound)


def a_grant_fences_off_every_earlier_holder(
    fields: tuple[int, bool, int, bool], now: int, old_fence: int
) -> bool:
    """
    pre: leases.may_grant(Lease(*fields)) and old_fence <= fields[0]
    post: _
    """
    lease = leases.granted(Lease(*fields), now)
    only_one = leases.is_holder(lease, lease.fence) and not leases.is_holder(lease, old_fence)
    return only_one and not leases.may_grant(lease)


def a_result_closes_a_lease_for_good(
    fields: tuple[int, bool, int, bool], now: int, fence: int
) -> bool:
    """
    post: _
    """
    closed = leases.concluded(Lease(*fields))
    return all(
        invariants.results_count_once(1, lease)
        and not leases.may_grant(lease)
        and not leases.is_holder(lease, fence)
        for lease in (closed, leases.refreshed(closed, now), leases.released(closed))
    )


def an_expired_lease_has_no_live_holder(
    renewed: int, now: int, asked_at: int, holder_now: int, duration: int, grace: int
) -> bool:
    """
    pre: duration >= 0 and grace >= 0
    pre: invariants.drift_is_bounded(now - renewed, holder_now - asked_at)
    pre: leases.has_expired(Lease(1, True, renewed), now, LeaseTerms(duration, grace))
    post: _
    """
    terms, permit = LeaseTerms(duration, grace), invariants.Permit(1, asked_at, False)
    silent = leases.is_silent(Lease(1, True, renewed), now, terms)
    return silent and not invariants.may_be_alive(permit, holder_now, terms)


def taking_an_amount_back_restores_the_total(
    cpu: int, gpus: int, more_gpus: int, memory: int, times: int
) -> bool:
    """
    post: _
    """
    extra = {"gpu": more_gpus, "memory": memory}
    sums = amounts.total([{"cpu": cpu, "gpu": gpus}, extra])
    summed = sums == {"cpu": cpu, "gpu": gpus + more_gpus, "memory": memory}
    amounts.add_to(sums, extra, times)
    amounts.add_to(sums, extra, -times - 1)
    return summed and sums == {"cpu": cpu, "gpu": gpus, "memory": 0}


def a_pooled_key_splits_into_its_parts(resource: str, pool: str) -> bool:
    """
    pre: len(resource) <= 4 and 0 < len(pool) <= 4 and "@" not in resource
    post: _
    """
    pooled = amounts.split_pool(resource + "@" + pool) == (resource, pool)
    return pooled and amounts.split_pool(resource) == (resource, None)


def every_gpu_is_a_device(resource: str) -> bool:
    """
    pre: len(resource) <= 9 and amounts.is_gpu(resource)
    post: _
    """
    return amounts.is_device(resource)


def labels_compare_as_integers_not_as_text(have: int) -> bool:
    """Reading digits makes each value a path of its own, so the range is small.

    pre: -3 <= have <= 30
    post: _
    """
    label = str(realize(have))
    above, below = Requirement("k", "Gt", ("20",)), Requirement("k", "Lt", ("20",))
    return above.accepts(label) == (have > 20) and below.accepts(label) == (have < 20)


def labels_beyond_64_bits_compare_with_nothing(offset: int) -> bool:
    """Each offset is a path of its own: 19 symbolic digits take the solver half a minute.

    pre: -3 <= offset <= 3
    post: _
    """
    offset = int(realize(offset))
    positive = Requirement("k", "Gt", ("0",)).accepts(str(2**63 + offset))
    negative = Requirement("k", "Lt", ("0",)).accepts(str(-(2**63) + offset))
    return positive == (offset < 0) and negative == (offset >= 0)


def only_ascii_digits_compare_as_a_number(label: str) -> bool:
    """Python's `int`, unlike Kubernetes, also takes spaces, underscores and other digits.

    pre: len(label) <= 3
    post: _
    """
    compares = Requirement("k", "Gt", ("-999",)).accepts(label)
    return not compares or all("0" <= letter <= "9" or letter in "+-" for letter in label)
