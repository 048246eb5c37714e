"""Rule 3 for the exhaustive search: the waiting jobs, and whose turn it is."""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product

from support.exhaustive.standing import deepest_guarantor, oldest_first, running_guarantors
from support.scenario import CPU, GPU, Pod


@dataclass(frozen=True)
class Job:
    pods: tuple[Pod, ...]
    age: int
    follows: "Job | None" = None  # The job that brings its gang up to `minMember`.

    @property
    def tenant(self):
        return self.pods[0].tenant

    @property
    def priority(self):
        return self.pods[0].rights.priority

    @property
    def seniority(self):
        return -self.age, min(pod.task for pod in self.pods)


def waiting_jobs(scenario):
    jobs = [Job((pod,), pod.age) for pod in scenario.waiting if not pod.gang]
    for gang, size in scenario.min_members.items():
        members = oldest_first(pod for pod in scenario.waiting if pod.gang == gang)
        running = [pod for pod in scenario.running if pod.gang == gang]
        missing = max(0, size - len(running))
        members.sort(key=lambda pod: bool(missing) and not _fits_somewhere(scenario, pod))
        if len(members) < missing:
            continue
        core = None
        if missing:
            age = max(pod.age for pod in running + members)
            core = Job(tuple(members[:missing]), age)
            jobs.append(core)
        jobs += [Job((pod,), pod.age, follows=core) for pod in members[missing:]]
    return jobs


def _fits_somewhere(scenario, pod):
    suitable = (node for node in scenario.nodes if pod.tier in (None, node.tier))
    return any(pod.gpus <= node.gpus and pod.cpus <= node.cpus for node in suitable)


def places(scenario, job):
    """The job's pods on each choice of nodes that their selectors allow."""

    def on_each_node(pod):
        allowed = [node for node in scenario.nodes if pod.tier in (None, node.tier)]
        return [replace(pod, node=node.name) for node in allowed]

    return product(*map(on_each_node, job.pods))


def dominant_share(scenario, pods, debtors=()):
    used, total = scenario.use(pods), scenario.total
    if scenario.half_life:  # What was held for one half-life is owed by half.
        used[GPU] += Fraction(sum(tenant.recent_gpus for tenant in debtors), 2)
    return max(Fraction(used[each], total[each]) for each in (GPU, CPU) if total[each])


def next_job(scenario, chosen, candidates):
    guarantors = running_guarantors(scenario)
    for job in chosen:
        pods, guarantor = _best_standing(scenario, guarantors, job)
        guarantors[pods] = guarantor
    guaranteed = [
        job for job in candidates if _best_standing(scenario, guarantors, job)[1] == job.tenant
    ]
    candidates = guaranteed or candidates
    if scenario.priority_scope == "global":
        highest = max(job.priority for job in candidates)
        candidates = [job for job in candidates if job.priority == highest]
    holding = scenario.running + [pod for job in chosen for pod in job.pods]
    return _fairest(scenario, None, holding, candidates)


def _best_standing(scenario, guarantors, job):
    """The order comes first, so a job counts on the first node where it stands deepest."""
    layouts = list(places(scenario, job))
    together = [
        max(layouts, key=lambda pods: sum(pod.node == node.name for pod in pods))
        for node in (scenario.nodes if layouts else ())
    ]
    return max(
        ((pods, deepest_guarantor(scenario, guarantors, pods)) for pods in together),
        key=lambda option: len(scenario.lineage(option[1])),
        default=(job.pods, None),
    )


def _fairest(scenario, tenant, holding, candidates):
    """The first job at or below a tenant, if any. Its own jobs compete as one more child."""
    entrants = []
    if own := [job for job in candidates if job.tenant == tenant]:
        held = [pod for pod in holding if pod.tenant == tenant]
        share = dominant_share(scenario, held, [scenario.tenant(tenant)])
        entrants.append((share, min(own, key=lambda job: (-job.priority, job.seniority))))
    for child in scenario.children(tenant):
        if job := _fairest(scenario, child, holding, candidates):
            below = [pod for pod in holding if child in scenario.lineage(pod.tenant)]
            share = dominant_share(scenario, below, scenario.family(child))
            entrants.append((share / scenario.tenant(child).weight, job))
    if not entrants:
        return None
    return min(entrants, key=lambda entrant: (entrant[0], entrant[1].seniority))[1]
