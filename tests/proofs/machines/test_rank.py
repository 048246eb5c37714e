"""Random walks through the plans that the kernel accepts: each must raise the rank.

Victims go at once and wait again.
"""

import random
from collections import Counter
from itertools import combinations

import pytest
from msgspec.structs import replace

from apportion.core.commit.kernel import Committed, commit
from apportion.core.state.fold import fold
from apportion.core.state.state import State
from apportion.proofs.theorems.rank import rank
from apportion.solver.search import propose_quickly
from apportion.spec.model.events import Evicted, Placed
from support.build import NOW, cluster, node, pod, proposal, start
from support.examples import IS_LONG
from support.loops.mutants import RANK_LOWERING, an_extra_member_stands_alone
from support.loops.policies import BEARING, draw_policy, parsed, text_of
from support.loops.workloads import BUDGET, draw_jobs, draw_nodes

WALKS = 250 if IS_LONG else 50
RIGHTS = ("evict_for_share", "tenants.preempts_own", "tenants.parent", "tenants.weight")


def draw_state(dice):
    keys = [*dice.sample(RIGHTS, 2), *dice.sample(list(BEARING), 2)]
    document, jobs = draw_policy(dice, keys), draw_jobs(dice, dice.randint(4, 7))
    tasks = [replace(t, created=NOW - dice.randrange(1, 9)) for job in jobs for t in job.tasks]
    gangs = {job.tasks[0].gang: job.min_member for job in jobs if job.min_member}
    facts = cluster(*draw_nodes(dice), *tasks, gangs=gangs, budgets={BUDGET: 1})
    return State(facts, parsed(document), NOW), text_of(document)


def draw_elastic_state(dice):
    """One gang with members to spare, unequal in every way, and a few rivals on one node."""

    def task(name, most, **fields):
        gpus, priority = dice.randint(1, most), dice.choice((0, 0, 1, 2))
        marks = {"age": dice.randrange(9), "opts_out": not dice.randrange(8)}
        return pod(name, gpus, priority=priority, **marks, **fields)

    members = [task(f"a/g{n}", 2, gang="g") for n in range(dice.randint(3, 4))]
    rivals = [task(f"{dice.choice('abb')}/j{n}", 3) for n in range(dice.randint(1, 2))]
    facts = cluster(node("n", dice.randint(3, 5)), *members, *rivals, gangs={"g": 2})
    by_share = dice.choice((False, True))
    sizes = (0, 0, 1) if by_share else (1, 2, 3)  # Large guarantees leave nothing to share.
    tenants = {name: {"guarantee": {"GPU": dice.choice(sizes)}} for name in "ab"}
    tenants["a"]["preempts_own"] = dice.choice(("lower", "lower_or_newer"))
    document = {"tenants": tenants, "evict_for_share": by_share}
    return State(facts, parsed(document), NOW), text_of(document)


def accepted(state, dice):
    """The solver's plan, and for each job on some nodes, every plan with up to two victims."""
    offers = [propose_quickly(state)]
    units = [job.tasks for job in state.running]
    units += [(work,) for tasks in units if len(tasks) > 1 for work in tasks]
    for job in state.waiting:
        nodes = {work.name: dice.choice(state.nodes.all).name for work in job.tasks}
        for size in range(3):
            for victims in combinations(units, size):
                names = sorted({work.name for victim in victims for work in victim})
                offers.append(proposal(start(nodes, *names)))
    results = (commit(state, offer) for offer in offers)
    return [result.events for result in results if isinstance(result, Committed) and result.events]


def after(state, events):
    at_once = [replace(each, after=()) if isinstance(each, Placed) else each for each in events]
    facts = fold(state.cluster, at_once)
    for event in events:
        if isinstance(event, Evicted):
            facts.tasks[event.task] = replace(
                facts.tasks[event.task], node=None, started=None, until=None, terminating=False
            )
    return State(facts, state.policy, state.now + 1)


def share_sizes(state):
    sizes = state.shares.sizes.items() if state.shares else ()
    return {(tenant.name, key): n for tenant, own in sizes for key, n in own.items() if n}


def walk(seed, draw=draw_state):
    """Returns how often each kind of eviction was checked."""
    dice, seen = random.Random(seed), Counter()
    state, text = draw(dice)
    while plans := accepted(state, dice):
        for events in plans:
            following, told = after(state, events), (seed, text, events)
            assert rank(following) > rank(state), ("rank", *told)
            for later in (state.after(events), following):
                assert share_sizes(later) == share_sizes(state), ("shares", *told)
            seen.update(kind_of(state, each) for each in events if isinstance(each, Evicted))
        state = after(state, min(dice.sample(plans, min(2, len(plans))), key=len))
    return seen


def kind_of(state, eviction):
    job, victim = (state.job_of[state.works[name]] for name in (eviction.for_task, eviction.task))
    is_equal = eviction.reason == "priority" and job.priority == victim.priority
    return "newer" if is_equal else eviction.reason


@pytest.mark.search
def test_each_plan_raises_the_rank_and_leaves_the_fair_shares_as_they_were():
    seen = sum(map(walk, range(WALKS)), Counter())
    assert all(seen[kind] >= WALKS / 20 for kind in ("reclaim", "priority", "fair_share", "newer"))


@pytest.mark.search
def test_it_does_so_as_the_members_of_an_elastic_gang_come_and_go():
    seen = sum((walk(seed, draw_elastic_state) for seed in range(2 * WALKS)), Counter())
    assert all(seen[kind] for kind in ("reclaim", "priority", "fair_share"))


def test_it_does_not_if_an_extra_member_may_stand_above_its_core(monkeypatch):
    an_extra_member_stands_alone(monkeypatch)
    with pytest.raises(AssertionError, match="'rank'"):
        for seed in range(1500):
            walk(seed, draw_elastic_state)


@pytest.mark.parametrize("mutant", RANK_LOWERING, ids=lambda mutant: mutant.__name__)
def test_the_walks_find_a_planted_fault(mutant, monkeypatch):
    mutant(monkeypatch)
    with pytest.raises(AssertionError, match="'rank'"):
        list(map(walk, range(1500)))
