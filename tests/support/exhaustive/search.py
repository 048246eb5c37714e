"""The best plan for a tiny cluster, found by writing down every plan that docs/rules.md allows.

It shares no code with the scheduler, so that the two are unlikely to share a mistake.
"""

from dataclasses import dataclass
from itertools import product

from support.exhaustive.order import Job, next_job, places, waiting_jobs
from support.exhaustive.rights import eviction_reason
from support.exhaustive.room import fits
from support.exhaustive.standing import deepest_guarantor, may_borrow, running_guarantors, without
from support.exhaustive.victims import (
    all_needed,
    cost,
    leaves_gangs_whole,
    subsets,
    within_budgets,
)
from support.scenario import Pod


@dataclass(frozen=True)
class Step:
    job: Job
    placed: tuple[Pod, ...]  # The job's pods, each with its node.
    guarantor: str | None
    reasons: dict[Pod, str]  # By victim.


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...] = ()

    @property
    def placed(self):
        return [pod for step in self.steps for pod in step.placed]

    @property
    def victims(self):
        return frozenset(pod for step in self.steps for pod in step.reasons)

    def cost(self, scenario):
        return cost(scenario, self.placed, self.victims)


def best_plan(scenario):
    return cheapest(scenario, legal_plans(scenario))


def cheapest(scenario, plans):
    return min(plans, key=lambda plan: plan.cost(scenario))


def legal_plans(scenario):
    """Every legal plan that starts the jobs that rules 3 and 4 choose."""
    choice = Choice(scenario)
    untried, passed_over, again = waiting_jobs(scenario), [], []
    while True:
        ready = [job for job in untried if job.follows in (None, *choice.jobs)]
        if again:
            job = again.pop(0)
        elif ready:
            job = next_job(scenario, choice.jobs, ready)
            untried.remove(job)
            passed_over.append(job)
        else:
            return choice.plans()
        if choice.add(job):
            passed_over.remove(job)
            if job in choice.evictors:
                again = list(passed_over)


class Choice:
    """The jobs chosen so far, and which of them rule 5 lets evict."""

    def __init__(self, scenario):
        self.scenario = scenario
        self.jobs = []
        self.peaceful = []  # These fit together with no victim at all.
        self.evictors = set()  # The rest live on leftovers, and evict only to lower the cost.

    @property
    def may_ever_evict(self):
        return set(self.jobs) - set(self.peaceful)

    def add(self, job):
        """Choose a job if it can start, letting as few jobs evict as will do."""
        jobs = [*self.jobs, job]
        if self._can_start(jobs, self.evictors):
            gang_is_peaceful = job.follows in (None, *self.peaceful)
            if gang_is_peaceful and self._can_start([*self.peaceful, job], set()):
                self.peaceful.append(job)
        elif self._can_start(jobs, self.evictors | {job}):
            self.evictors.add(job)
        elif self._can_start_by_evicting(jobs, self.may_ever_evict | {job}):
            self.evictors = self.may_ever_evict | {job}
        else:
            return False
        self.jobs = jobs
        return True

    def plans(self):
        plain = list(plans_for(self.scenario, self.jobs, self.evictors))
        to_beat = cheapest(self.scenario, plain).cost(self.scenario)
        freer = plans_for(self.scenario, self.jobs, self.may_ever_evict)
        return plain + [plan for plan in freer if plan.cost(self.scenario) < to_beat]

    def _can_start(self, jobs, evictors):
        return any(plans_for(self.scenario, jobs, evictors))

    def _can_start_by_evicting(self, jobs, evictors):
        """Whether they can start with the last of them having victims of its own."""
        return any(plan.steps[-1].reasons for plan in plans_for(self.scenario, jobs, evictors))


def plans_for(scenario, jobs, evictors):
    """Each choice of nodes, with each set of victims, shared out in each way among the evictors."""
    victim_sets = subsets(scenario.running if evictors else [])
    victim_sets = [victims for victims in victim_sets if within_budgets(scenario, victims)]
    for layout in product(*(places(scenario, job) for job in jobs)):
        placed = [pod for pods in layout for pod in pods]
        if not fits(scenario, placed, scenario.terminating.union(*victim_sets)):
            continue
        for victims in _sufficient(scenario, placed, victim_sets):
            for takers in product(evictors, repeat=len(victims)):
                evicted_for = dict(zip(victims, takers, strict=True))
                if plan := _plan_if_legal(scenario, jobs, layout, evicted_for):
                    yield plan


def _sufficient(scenario, placed, victim_sets):
    """The sets that make room and have no victim to spare, given the smallest first."""
    found = []
    for victims in victim_sets:
        if (
            not any(smaller < victims for smaller in found)
            and leaves_gangs_whole(scenario, placed, victims)
            and fits(scenario, placed, victims | scenario.terminating)
        ):
            found.append(victims)
    return found


def _plan_if_legal(scenario, jobs, layout, evicted_for):
    at_outset = guarantors = running_guarantors(scenario)
    plan = Plan()
    for job, pods in zip(jobs, layout, strict=True):
        own_victims = {victim for victim, taker in evicted_for.items() if taker == job}
        placed, victims = [*plan.placed, *pods], plan.victims | own_victims
        guarantors = without(guarantors, own_victims)
        leader = layout[jobs.index(job.follows)] if job.follows else None
        guarantor = deepest_guarantor(scenario, guarantors, pods, leader)
        reasons = {
            victim: eviction_reason(scenario, at_outset, job, guarantor, victim)
            for victim in own_victims
        }
        if not (
            all(reasons.values())
            and leaves_gangs_whole(scenario, placed, victims)
            and all_needed(scenario, plan, pods, own_victims)
            and may_borrow(scenario, guarantors, guarantor, pods)
        ):
            return None
        guarantors[pods] = guarantor
        plan = Plan((*plan.steps, Step(job, pods, guarantor, reasons)))
    return plan
