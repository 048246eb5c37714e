"""A proved result as something to search against, read only from its fields and its words."""

from dataclasses import dataclass

from apportion.sim.record import Record
from apportion.spec.model.workload import Submission
from support.adversary.moves import Move, can_move, draw_move, jobs_of


@dataclass(frozen=True)
class Plan:
    own: tuple[Submission, ...]  # The jobs that the claim is about.
    moves: tuple[Move, ...]

    def jobs(self, rules, until, most=200):
        at = max((job.submit for job in self.own), default=rules.policy.tick)
        others = (
            job
            for number, move in enumerate(self.moves)
            for job in jobs_of(move, f"m{number}", rules, at, until, most)
        )
        return (*self.own, *others)


@dataclass(frozen=True)
class Trial:
    plan: Plan
    record: Record
    margin: float  # How near it came to a break, from 0 to about 1.
    broken: str | None = None  # How, in words.


class Target:
    weight = 1.0  # Its share of the search.

    def __init__(self, case, result, runner):
        self.case, self.rules, self.result, self.runner = case, case.new, result, runner

    def own(self, dice):
        """The jobs that the claim is about, or None if this draw gave none."""
        raise NotImplementedError

    def play(self, plan):
        raise NotImplementedError

    def confirmed(self, trial):
        """A break, looked at again where a quick run can be mistaken."""
        return trial

    def watch(self, record):
        """How a run breaks it, if it is a claim about every run."""

    def may_move(self, name):
        return True

    def move(self, dice, own):
        """None if nobody else may run anything."""
        names = [n for n in self.rules.names if self.may_move(n) and can_move(self.rules, n)]
        if not names:
            return None
        name = dice.weighted({name: self._appeal(name, own) for name in names})
        return draw_move(dice, self.rules, name, **self.traits(dice))

    def traits(self, dice):
        """Those that aim a move at this claim."""
        return {}

    def _appeal(self, name, own):
        """Tenants under a limit that the claim's tenant shares, or with keys of their own."""
        tenant = self.rules.tenant(name)
        is_kin = any(self.rules.is_within(job.tenant, tenant.path[0].name) for job in own)
        is_spared = any(vertex.terms.eviction_budget for vertex in tenant.path)
        is_named = tenant.name in self.rules.policy.tenants
        return 1 + is_named + any(tenant.guarantee.values()) + 3 * is_kin + 3 * is_spared


def tenant_and_class(subject):
    tenant, class_name = subject.split("/")
    return tenant, class_name.replace("(none)", "")


def records_of(record, jobs):
    names = {job.name for job in jobs}
    return [job for job in record.jobs if job.submission.name in names]


def evictions(job):
    return [attempt for attempt in job.attempts if attempt.outcome == "evicted"]


def wait_of(job, record):
    return (job.attempts[0].start if job.attempts else record.end) - job.submission.submit
