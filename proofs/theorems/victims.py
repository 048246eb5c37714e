"""Theorems about who may be evicted, and about gangs and guarantees."""

from dataclasses import dataclass

from z3 import And, If, Implies, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem, smallest, sorts_before
from apportion.proofs.prover.tracer import Choice, Term
from apportion.spec.model.events import EvictionReason
from apportion.spec.rules import capacity, invariants, preemption, reservations

PAIR = (
    "A job of priority {job_priority} and standing {job_standing} meets a running job of priority "
    "{victim_priority} and standing {victim_standing}. Their tenants part at depth "
    "{kin_common_depth} (the same tenant: {kin_same_tenant}). "
)


@dataclass(frozen=True)
class Meeting:
    """Any starting job and any running one."""

    job: preemption.Challenger
    victim: preemption.Incumbent
    kin: preemption.Kinship
    preemptible: Term
    evictable: Term
    reason: Choice

    @staticmethod
    def of(case: Case) -> "Meeting":
        job, victim = (
            case.record(preemption.Challenger, "job"),
            case.record(preemption.Incumbent, "victim"),
        )
        kin, (preemptible,) = case.record(preemption.Kinship, "kin"), case.bools("preemptible")
        case.given(job.standing >= 0, victim.standing >= 0, kin.common_depth >= 0)
        evictable = case(
            preemption.is_evictable, preemptible, *case.ints("runtime min_runtime", least=0)
        )
        reason = case(preemption.eviction_reason, job, victim, kin)
        return Meeting(job, victim, kin, preemptible, evictable, reason)

    @property
    def evicts(self) -> Term:
        return And(self.evictable, Not(self.reason.is_(None)))

    @property
    def stands_as_high(self) -> Term:
        job, victim = self.job, self.victim
        return Not(sorts_before((job.standing, job.in_share), (victim.standing, victim.in_share)))

    @property
    def rights(self) -> dict[EvictionReason, Term]:
        """Rule 5's table, row by row."""
        job, victim, kin, powers = self.job, self.victim, self.kin, self.job.powers
        is_lower, is_guaranteed = victim.priority < job.priority, job.standing > kin.common_depth
        borrows = And(Not(kin.same_tenant), victim.standing <= kin.common_depth)
        takes_back = And(borrows, powers.reclaims, Or(powers.reclaims_any, is_lower))
        is_newer = And(victim.priority == job.priority, victim.created > job.created)
        own = And(powers.preempts_own, Or(is_lower, And(powers.preempts_newer, is_newer)))
        is_under_cap = Implies(powers.is_capped, victim.priority <= powers.max_victim_priority)
        may = If(is_guaranteed, powers.reclaims, And(powers.preempts_while_borrowing, is_under_cap))
        other = And(borrows, kin.priority_is_global, is_lower, may)
        is_owed = And(victim.holds_owed, job.in_share, Not(victim.in_share))
        return {
            EvictionReason.RECLAIM: And(takes_back, is_guaranteed, victim.holds_listed),
            EvictionReason.PRIORITY: And(job.preempts, If(kin.same_tenant, own, other)),
            EvictionReason.FAIR_SHARE: And(takes_back, is_owed),
        }


def guaranteed_work_stays(case: Case) -> None:
    meeting = Meeting.of(case)
    yields, term_over = case.bools("yields term_over")
    starved = case(reservations.may_starve, yields, meeting.evictable, term_over)
    guaranteed = meeting.victim.standing > meeting.kin.common_depth
    case.when(
        And(Not(meeting.kin.same_tenant), guaranteed, Or(meeting.evicts, starved)),
        And(yields, term_over, Not(meeting.evicts)),
        PAIR
        + "The running job is guaranteed, yet evicted (yields: {yields}; term over: {term_over}).",
    )


def victims_are_outranked(case: Case) -> None:
    meeting = Meeting.of(case)
    starved = case(
        reservations.may_starve, *case.bools("yields"), meeting.evictable, *case.bools("over")
    )
    case.when(
        Or(meeting.evicts, starved),
        And(meeting.preemptible, case.named["runtime"] >= case.named["min_runtime"]),
        "A task is evicted after {runtime} s of its {min_runtime} s (preemptible: {preemptible}).",
    )
    case.when(
        Not(meeting.reason.is_(None)),
        meeting.stands_as_high,
        PAIR + "The job evicts one that stands higher.",
    )
    for reason, right in meeting.rights.items():
        case.when(
            meeting.reason.is_(reason),
            right,
            f"{PAIR}The job evicts for `{reason.value}`, though rule 5 gives it no right to.",
        )


def none_goes_for_another_job(case: Case) -> None:
    """`used` includes `posted`, which earlier jobs of the plan put there."""
    used, posted, ceiling, freed = case.ints("used posted ceiling freed", least=0)
    (amount,) = case.ints("amount", least=1)
    case.given(posted <= used)
    discount = case(capacity.unmet, used, posted, ceiling)
    needs_more = Not(case(capacity.may_post, used - discount - freed, amount, ceiling))
    story = (
        "{used} of {ceiling} is taken, {posted} of it by earlier jobs of the plan. A job that asks "
        "for {amount} has victims worth {freed}. "
    )
    case.when(
        And(needs_more, used - posted <= ceiling),
        freed < amount,
        story + "It may evict another, which only the earlier jobs need gone.",
    )
    short = Or(
        smallest(used, ceiling) - freed + amount > ceiling, used - posted - freed + amount > ceiling
    )
    case.then(needs_more == short, story + "Its need for another is misjudged.")


def rights_can_be_used(case: Case) -> None:
    meeting, earlier = Meeting.of(case), list[Term]()
    case.given(meeting.preemptible, case.named["runtime"] >= case.named["min_runtime"])
    for reason, right in meeting.rights.items():
        case.when(
            And(meeting.stands_as_high, right, *map(Not, earlier)),
            And(meeting.evictable, meeting.reason.is_(reason)),
            f"{PAIR}Rule 5 lets the job evict it for `{reason.value}`, yet it cannot.",
        )
        earlier.append(right)


def guarantees_are_taken_up_in_order(case: Case) -> None:
    one, other = (
        (*case.bools(f"{who}_preemptible"), *case.ints(f"{who}_priority {who}_created"))
        for who in ("one", "other")
    )
    firmer, as_firm = And(Not(one[0]), other[0]), one[0] == other[0]
    older = And(one[1] == other[1], one[2] < other[2])
    case.then(
        sorts_before(case(preemption.seat_order, *one), case(preemption.seat_order, *other))
        == Or(firmer, And(as_firm, Or(one[1] > other[1], older))),
        "Two jobs (preemptible: {one_preemptible} and {other_preemptible}; priority {one_priority} "
        "and {other_priority}; created at {one_created} and {other_created}) take up a guarantee "
        "in the wrong order.",
    )


def permanent_work_spills_upward(case: Case) -> None:
    """By induction up the tree, permanent work sits only on what is guaranteed to no child."""
    permanent, unpromised = case.ints("permanent unpromised", least=0)
    spilt = case.name("spilt", case(capacity.spill, permanent, unpromised))
    story = (
        "A vertex has {unpromised} that no child is guaranteed, and {permanent} "
        "of work that cannot "
        "be taken back. It passes {spilt} of that up the tree."
    )
    case.then(And(spilt >= 0, permanent - spilt <= unpromised), story)
    case.then(Implies(spilt > 0, permanent - spilt == unpromised), story)


def gangs_stay_whole(case: Case) -> None:
    """By induction over the plans, each of which starts some members and evicts others."""
    running, joining, evicted, min_member = case.ints("running joining evicted min_member", least=0)

    def holds(count: Term) -> Term:
        return Or(count == 0, case(invariants.started_whole, count, min_member))

    case.given(holds(running), evicted <= running)
    proposed = running + joining - evicted
    accepted = case(preemption.is_whole, proposed, min_member)
    story = "A gang needs {min_member}. {running} run, {joining} start and {evicted} go. That is "
    case.then(holds(If(accepted, proposed, running)), story + "accepted.")
    case.when(Or(evicted == 0, proposed == 0), Or(accepted, running == 0), story + "refused.")
    case.when(Or(joining >= min_member, proposed == 0), accepted, story + "refused.")


def roles_stay_whole(case: Case) -> None:
    """Of one role of a gang that lives on. The gang itself is such a role too."""
    running, evicted, least = case.ints("running evicted least", least=0)
    case.given(evicted <= running)
    story = "A role needs {least}. {running} run and {evicted} go. That is "
    stays_whole = case(invariants.started_whole, running - evicted, least)
    accepted = evicted <= case(preemption.spare_members, running, least)
    case.when(accepted, Or(evicted == 0, stays_whole), story + "accepted.")
    case.when(Or(evicted == 0, stays_whole), accepted, story + "refused.")
    starts = case(preemption.has_role, running - evicted, least)
    case.then(starts == stays_whole, story + "misjudged at a start.")


_GANG_TERM = (
    "For `starvation`, a gang's term and `min_runtime` are those of the member whose room is "
    "promised. Members that joined later go with it. In a gang that borrows, `min_runtime` "
    "counts from its first member's start."
)
_KEPT_CLASS = "Under a `versioned` policy a job's class is the one that it has kept."

GUARANTEE_IS_SAFE = Theorem(
    "guaranteed-work-is-safe",
    "A job that is guaranteed at that moment is never evicted for another tenant, unless its class "
    "yields and its term is over.",
    (_GANG_TERM, _KEPT_CLASS),
    (guaranteed_work_stays,),
)
LEGAL_VICTIMS = Theorem(
    "victims-are-legal",
    "A victim is preemptible and past its minimum runtime. Unless it yields to a promise, "
    "the job that it goes for has a right to it by rule 5, and needs it gone for its own sake.",
    (_GANG_TERM, _KEPT_CLASS),
    (victims_are_outranked, none_goes_for_another_job),
)
RIGHTS = Theorem(
    "rights-are-honoured",
    "A guarantee is taken up in the order of rule 2. A job may reclaim, preempt or take its fair "
    "share wherever rule 5 and its tenant's rights let it. Work that cannot be taken back stays "
    "off others' guarantees.",
    (
        "Rule 8 judges a promised job when it is promised. At its start, the promise outranks it.",
        "A right waits while the victim's `eviction_budget` is spent, or the job itself rests.",
        _KEPT_CLASS,
    ),
    (
        rights_can_be_used,
        guarantees_are_taken_up_in_order,
        permanent_work_spills_upward,
    ),
)
GANG = Theorem(
    "gang-starts-whole",
    "A gang starts with at least its `minMember`, and each role's minimum. Evictions leave it "
    "that many or none.",
    ("A member that succeeds lowers those by one. One that fails stops no other.",),
    (gangs_stay_whole, roles_stay_whole),
)
