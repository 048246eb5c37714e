"""An exhaustive search for a preemption loop, through the real cycle.

Three jobs share one node of two resources, in a tree of two levels. From every way in which they
can run, it follows every proposal that the kernel accepts. Victims go at once and wait again.
The clock stands still, since evictions that are paced by time are no loop.
"""

import os
from itertools import combinations, product

import pytest
from msgspec.structs import replace

from apportion.core.commit.kernel import Committed, commit
from apportion.core.cycle import run_cycle
from apportion.core.state.fold import fold
from apportion.core.state.quota.standing import Guarantees
from apportion.core.state.rights import Evictions
from apportion.core.state.state import State
from apportion.proofs.theorems.rank import rank
from apportion.spec.model.events import Evicted, Placed
from apportion.spec.model.proposal import Proposal
from apportion.spec.rules import preemption
from support.build import GPU, NOW, cluster, node, pod, policy, proposal, start

# GPUs and pairs of CPUs. The node holds three of each, and its odd CPU lets one GPU bring two
# pairs. A longer run tries every shape.
SHAPES = (
    list(product((1, 2, 3), repeat=2))
    if "APPORTION_EXAMPLES" in os.environ
    else [(1, 2), (2, 1), (3, 1)]
)


def tree(a, b, c, rights=("", "", "")):
    """The guarantees of three tenants, and any further keys of each."""
    a, b, c = (f"{more}guarantee: {{{own}}}" for own, more in zip((a, b, c), rights, strict=True))
    return f"tenants: {{org: {{}}, a: {{parent: org, {a}}}, b: {{parent: org, {b}}}, c: {{{c}}}}}\n"


NARROW = (
    "max_victim_priority: 0, ",
    "reclaims: lower, preempts_own: never, ",
    "preempts_while_borrowing: false, ",
)
POLICIES = {
    "a parent lends": tree("GPU: 0", "GPU: 1", "GPU: 0"),
    "unequal guarantees": tree("GPU: 0", "GPU: 2", "GPU: 1"),
    "two resources": tree("GPU: 1, cpu: 4", "GPU: 2", "cpu: 2"),
    "fair shares": tree("GPU: 0", "GPU: 1", "GPU: 0") + "evict_for_share: true",
    "rights and loans": tree("GPU: 0", "GPU: 1", "GPU: 1", NARROW) + "borrow_for: 0s",
    "claims": tree("GPU: 0", "GPU: 1", "GPU: 1")
    + "aging: 60\nclasses: {c: {yields: true, term: 60}}",
}
FURTHER_REASONS = {"fair shares": ["fair_share"], "claims": ["starvation"]}


def subsets(items):
    return (chosen for size in range(len(items) + 1) for chosen in combinations(items, size))


def beginnings(jobs):
    for running in subsets(range(3)):
        if all(sum(jobs[n][1][axis] for n in running) <= 3 for axis in range(2)):
            pods = [
                pod(
                    f"{tenant}/j{n}",
                    gpus,
                    cpus=2 * cpus,
                    priority=n,
                    age=60,
                    class_name="c",
                    on="n1" if n in running else None,
                )
                for n, (tenant, (gpus, cpus)) in enumerate(jobs)
            ]
            yield cluster(node("n1", 3, cpus=7), *pods)


def key(facts):
    tasks = [
        (t.node, t.nominated, t.started, t.since, t.until, t.on_promise)
        for t in facts.tasks.values()
    ]
    return (
        *tasks,
        *sorted((job, p.due) for job, p in facts.promises.items()),
        *sorted((job, r.holds) for job, r in facts.reservations.items()),
        *sorted(facts.lanes.items()),
    )


def settled(facts, events):
    facts = fold(facts, events)
    for victim in (facts.tasks[event.task] for event in events if isinstance(event, Evicted)):
        waiting = replace(victim, node=None, started=None, until=None, terminating=False)
        facts.tasks[victim.name] = replace(waiting, since=NOW, on_promise=False)
    return facts


def successors(facts, rules_in_force, seen_reasons, check_rank):
    outcome = run_cycle(State(facts, rules_in_force, NOW), lambda _: Proposal())
    state = outcome.draft.state
    options = [[]]
    for job in state.waiting:
        for victims in subsets([work.name for work in state.staying]):
            result = commit(state, proposal(start({job.name: "n1"}, *victims)))
            if isinstance(result, Committed):
                options.append(result.events)
                if check_rank and victims and not state.terminating:
                    at_once = [
                        replace(e, after=()) if isinstance(e, Placed) else e for e in result.events
                    ]
                    assert rank(State(settled(state.cluster, at_once), rules_in_force, NOW)) > rank(
                        state
                    )
    for events in (outcome.events + option for option in options):
        seen_reasons.update(event.reason for event in events if isinstance(event, Evicted))
        if key(after := settled(facts, events)) != key(facts):
            yield after


def search(text, shapes=SHAPES, *, check_rank=False):
    """The jobs of the first loop, if there is one, and the reasons for which any were evicted."""
    rules_in_force, reasons = policy(text), set()

    def loops(facts, path, cleared):
        if (here := key(facts)) in path or here in cleared:
            return here in path
        following = successors(facts, rules_in_force, reasons, check_rank)
        found = any(loops(after, path | {here}, cleared) for after in following)
        cleared.add(here)
        return found

    for jobs in product(product("abc", shapes), repeat=3):
        cleared = set()
        if any(loops(facts, frozenset(), cleared) for facts in beginnings(jobs)):
            return jobs, reasons
    return None, reasons


@pytest.mark.long
@pytest.mark.parametrize("name", POLICIES)
def test_there_is_no_loop_and_each_eviction_raises_the_rank(name):
    shapes = SHAPES[::2] if name == "claims" else SHAPES  # Claims multiply the states.
    loop, reasons = search(POLICIES[name], shapes, check_rank=True)
    assert loop is None
    assert reasons == {"reclaim", "priority", *FURTHER_REASONS.get(name, ())}


def test_it_finds_a_loop_if_borrowed_means_that_the_tenant_is_over_its_guarantee(monkeypatch):
    def settle(self, running):
        guarantors = {}
        for job in running:
            use = sum(each.tasks[0].request[GPU] for each in running if each.tenant is job.tenant)
            guarantors[job] = job.tenant if use <= job.tenant.guarantee[GPU] else self.root
            self.loads[job] = {GPU: job.tasks[0].request[GPU]}
            self.take(guarantors[job], self.loads[job], permanent=False)
        return guarantors

    monkeypatch.setattr(Guarantees, "settle", settle)
    monkeypatch.setattr(preemption, "stands_as_high", lambda *_: True)
    assert search(POLICIES["unequal guarantees"])[0]


def test_it_finds_a_loop_if_standing_is_only_guaranteed_or_borrowed(monkeypatch):
    def reason(self, rights, victim):
        job, incumbent, kin = self.confront(rights, victim)
        if preemption.eviction_reason(job, incumbent, kin) == "reclaim":
            return "reclaim"
        job = replace(job, standing=2 * (rights.guarantor is rights.tenant))
        incumbent = replace(incumbent, standing=2 * (victim.guarantor is victim.tenant))
        return preemption.eviction_reason(job, replace(incumbent, holds_listed=False), kin)

    monkeypatch.setattr(Evictions, "reason", reason)
    assert search(POLICIES["a parent lends"])[0]
