"""Preemption cannot cycle, since each plan raises a rank that is a function of the state.

The rank is that of `rank.py`: one binary digit for each seat, in the order in which standing visits
them. A fixed set of jobs has finitely many ranks, so a state that plans have left never comes back.
A fair share is one more guarantee to a seat, since no start or eviction changes its size.
"""

from z3 import And, If, Implies, Not

from apportion.proofs.prover.obligation import Case, Theorem, sorts_before
from apportion.proofs.prover.tracer import Term
from apportion.proofs.theorems.nominees import a_nominee_keeps_its_room
from apportion.proofs.theorems.victims import PAIR, Meeting
from apportion.spec.rules import preemption


def _digit(held: Term) -> Term:
    return If(held, 1, 0)


class _Scan:
    """The states before and after a plan, visited in step, up to some seat.

    `lead` is by how much the digits so far are higher after than before. `passed` says that the
    seat which the plan's foremost job was judged to have is behind us.
    """

    def __init__(self, case: Case) -> None:
        self._case = case
        self.lead, self.before, self.after, self.amount, self.guarantee = case.ints(
            "lead taken_before taken_after amount guarantee", least=0
        )
        (self.passed,) = case.bools("passed")
        case.given(self._holds(self.lead, self.passed, self.before, self.after))

    @staticmethod
    def _holds(lead: Term, passed: Term, before: Term, after: Term) -> Term:
        return And(lead >= 0, Implies(passed, lead >= 1), Implies(lead == 0, before == after))

    def fits(self, taken: Term) -> Term:
        return self._case(preemption.fits_guarantee, taken, self.amount, self.guarantee)

    def steps(self, held_before: Term, held_after: Term, passed: Term) -> Term:
        return self._holds(
            2 * self.lead + _digit(held_after) - _digit(held_before),
            passed,
            self.before + If(held_before, self.amount, 0),
            self.after + If(held_after, self.amount, 0),
        )


def a_bystander_cannot_lose_the_lead(case: Case) -> None:
    """`rest` stands for the guarantee's other resources, which agree while the digits do."""
    scan = _Scan(case)
    rest_before, rest_after = case.bools("rest_before rest_after")
    case.given(Implies(scan.lead == 0, rest_before == rest_after))
    held = And(rest_before, scan.fits(scan.before)), And(rest_after, scan.fits(scan.after))
    case.then(
        scan.steps(*held, scan.passed),
        "A job of {amount} that the plan does not touch loses its seat before any "
        "job has gained one.",
    )


def the_starting_job_takes_the_lead(case: Case) -> None:
    """It was judged beside all that stays, which is no less than what comes before its seat."""
    scan = _Scan(case)
    (judged_beside,) = case.ints("judged_beside", least=0)
    case.given(scan.fits(judged_beside), Implies(scan.lead == 0, scan.after <= judged_beside))
    case.then(
        scan.steps(False, scan.fits(scan.after), True),
        "A job of {amount} is judged to fit a guarantee of {guarantee} beside "
        "{judged_beside}. Once "
        "it runs, it does not fit beside {taken_after}, and so has less standing "
        "than it evicted with.",
    )
    case.then(
        scan.steps(False, case.bools("held_at_another_seat")[0], scan.passed),
        "A starting job lowers the rank by taking another seat.",
    )


def a_victim_comes_after_its_job(case: Case) -> None:
    scan, meeting = _Scan(case), Meeting.of(case)
    job, victim = meeting.job, meeting.victim
    (running_priority,) = case.ints("running_priority")
    case.given(running_priority >= job.priority, meeting.evicts)
    preemptible, is_spared = case.bools("job_preemptible job_is_spared")
    job_seat = case(preemption.seat_order, preemptible, running_priority, job.created)
    victim_seat = case(preemption.seat_order, meeting.preemptible, victim.priority, victim.created)
    job_is_behind_us = sorts_before(
        (-job.standing, Not(job.in_share), And(preemptible, Not(is_spared)), *job_seat),
        (-victim.standing, Not(victim.in_share), meeting.preemptible, *victim_seat),
    )
    case.given(Implies(job_is_behind_us, scan.passed))
    case.then(
        scan.steps(True, False, scan.passed),
        PAIR + "The job evicts it, though the victim's seat comes first. The rank falls, so the "
        "two can take turns for ever.",
    )


NO_CYCLE = Theorem(
    "no-preemption-cycle",
    "In any tree of tenants, with any rights of eviction and with fair shares, each plan that "
    "starts a job raises a bounded rank of the state. So jobs cannot evict each other for ever.",
    (
        "The jobs, the policy and the nodes stay the same; a victim waits again as the job it was.",
        "An elastic gang's core changes only when a member of it is evicted, and no extra member "
        "stands above it. That is tested, not proved.",
        "Evictions for `starvation` are outside the rank. They are paced by `term`.",
        "Permanent work, never a victim, sits first. Its count, which only rises, leads the rank.",
        "A victim that cools down is still one of the jobs. An unrepeatable one leaves them.",
    ),
    (
        a_bystander_cannot_lose_the_lead,
        the_starting_job_takes_the_lead,
        a_victim_comes_after_its_job,
        a_nominee_keeps_its_room,
    ),
)
