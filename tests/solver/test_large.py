"""Generated clusters that are too large to be solved whole."""

import random
from itertools import count
from unittest.mock import patch

import pytest

from apportion.solver.placement.greedy import Greedy
from apportion.solver.search import QUICK, propose, propose_quickly
from apportion.spec.model.constraints import CORDON
from support.build import cluster, node, placed, plan, pod, spread, state, term, victims


def crowded(seed, nodes=120, urgent=25, *, levels=(0,), per_node=None, **fields):
    draw = random.Random(seed)
    objects = [node(f"n{n}", 8, cpus=96, zone=f"z{n % 3}") for n in range(nodes)]
    for n in range(nodes):
        left = 8
        while left:
            gpus = draw.choice([size for size in (1, 1, 1, 2, 4) if size <= left])
            left -= gpus
            budgets = ("b",) if n % 2 else ()
            priority, age = draw.choice(levels), draw.randrange(9999)
            objects.append(
                pod(
                    f"x/r{n}-{left}",
                    gpus,
                    cpus=6 * gpus,
                    on=f"n{n}",
                    age=age,
                    priority=priority,
                    budgets=budgets,
                )
            )
        objects += [pod(f"x/c{n}-{i}", cpus=2, on=f"n{n}") for i in range(per_node or 0)]
    for n in range(urgent):
        gpus = draw.choice((1, 2, 4, 8))
        objects.append(
            pod(f"a/u{n}", gpus, cpus=gpus * draw.choice((4, 8, 11)), priority=9, **fields)
        )
    return cluster(*objects, budgets={"b": 4}, gangs={"g": urgent})


@pytest.mark.parametrize("fields", [{}, {"gang": "g"}, {"levels": (0, 1, 2)}])
def test_the_search_beats_the_greedy_pass_and_proves_it(fields):
    facts = crowded(2, **fields)
    hasty, result = plan(facts, time_limit=0), plan(facts)

    def cost(some):
        return [sum(v.priority == level for v in some.preemptions) for level in (2, 1, 0)]

    assert not hasty.pending and not result.pending
    assert hasty.solver.status == "feasible"
    assert cost(result) < cost(hasty)
    assert result.solver.status == "optimal"
    assert 0 < hasty.solver.victims_lower_bound <= result.solver.victims_lower_bound
    assert result.solver.victims_lower_bound == len(result.preemptions)


def test_the_same_input_gives_the_same_plan():
    one, other = plan(crowded(2)), plan(crowded(2))
    assert (one.placements, one.preemptions) == (other.placements, other.preemptions)


def test_the_floor_stays_true_where_victims_are_too_many_to_enumerate():
    """Each node holds 30 victims. The best two are small in all but what the job needs."""
    objects = [node(f"n{n}", 2, cpus=90) for n in range(50)]
    for n in range(50):
        objects += [pod(f"x/c{n}-{i}", cpus=3, on=f"n{n}") for i in range(28)]
        objects += [pod(f"x/g{n}-{i}", 1, cpus=0, on=f"n{n}", priority=0) for i in range(2)]
    result = plan(cluster(*objects, pod("a/p", 2, cpus=60, priority=9)))
    assert len(result.preemptions) == 20
    assert 18 <= result.solver.victims_lower_bound <= 20


def test_gangs_of_victims_go_whole_and_count_whole():
    objects = [node(f"n{n}", 2) for n in range(700)]
    objects += [pod(f"x/m{n}", 2, on=f"n{n}", gang=f"g{n // 4}") for n in range(696)]
    objects += [pod(f"x/s{n}", 1, on=f"n{696 + n // 2}") for n in range(8)]
    gangs = {f"g{n}": 4 for n in range(174)}
    result = plan(cluster(*objects, pod("a/p", 2, priority=9), gangs=gangs))
    assert [name[:3] for name in victims(result)] == ["x/s", "x/s"]


@pytest.mark.parametrize("rules", [{"anti_affinity": (term("u"),)}, {"spread": (spread("u"),)}])
def test_tied_jobs_get_a_legal_plan(rules):
    facts = crowded(3, urgent=12, labels={"app": "u"}, rules=rules)
    nodes = placed(plan(facts, time_limit=2)).values()
    assert len(nodes) == 12
    if "spread" in rules:
        assert sorted(int(name[1:]) % 3 for name in nodes) == [0] * 4 + [1] * 4 + [2] * 4
    else:
        assert len(set(nodes)) == 12


def test_a_backlog_does_not_make_urgent_work_evict_more():
    facts = crowded(4, urgent=10)
    alone = plan(facts)
    facts.tasks.update({f"b/p{n}": pod(f"b/p{n}", 1) for n in range(500)})
    assert len(plan(facts).preemptions) == len(alone.preemptions)


def test_a_full_cluster_is_proved_full():
    pods = [pod(f"a/p{n:03}", 1 + n % 2, age=999 - n) for n in range(600)]
    result = plan(cluster(*(node(f"n{n}", 8) for n in range(100)), *pods))
    assert (result.summary.gpus_allocated, result.solver.status) == (800, "optimal")


def racks(*pods, **fields):
    nodes = [node(f"n{n:03}", 8, rack=f"r{n // 16}") for n in range(128)]
    return cluster(*nodes, *pods, **fields)


def in_one_rack(name, **fields):
    near = {"affinity": (term(name, "rack"),)}
    return [
        pod(f"a/{name}{n}", 8, gang=name, labels={"app": name}, rules=near, **fields)
        for n in range(16)
    ]


def test_gangs_that_need_a_rack_find_the_idle_ones():
    spoilers = [pod(f"x/r{n}", 1, on=f"n{16 * n:03}") for n in range(6)]
    result = plan(racks(*spoilers, *in_one_rack("g"), *in_one_rack("h"), gangs={"g": 16, "h": 16}))
    assert set(placed(result).values()) == {f"n{n:03}" for n in range(96, 128)}


def test_a_gang_that_needs_a_rack_clears_the_cheapest():
    running = [pod(f"x/r{n}", 1, on=f"n{n:03}") for n in range(128) if not 80 <= n < 94]
    result = plan(racks(*running, *in_one_rack("g", priority=9), gangs={"g": 16}))
    assert victims(result) == {"x/r94", "x/r95"}


def test_a_spread_does_not_stop_replicas_from_sharing_victims():
    objects = [node(f"n{n}", 8, zone=f"z{n % 3}") for n in range(99)]
    objects += [pod(f"x/r{n}-{i}", 4, on=f"n{n}", age=n) for n in range(99) for i in range(2)]
    objects += [pod(f"x/s{n}", 0, on=f"n{n}") for n in range(99)]
    rules = {"spread": (spread("u"),)}
    objects += [pod(f"a/u{n}", 1, priority=9, labels={"app": "u"}, rules=rules) for n in range(48)]
    assert len(plan(cluster(*objects), time_limit=3).preemptions) == 12


def test_a_gang_of_hundreds_clears_its_nodes():
    objects = [node(f"n{n}", 8) for n in range(300)]
    objects += [pod(f"x/r{n}-{i}", 2, on=f"n{n}") for n in range(300) for i in range(3 + n % 2)]
    objects += [pod(f"a/w{n}", 8, priority=9, gang="g") for n in range(200)]
    result = plan(cluster(*objects, gangs={"g": 200}))
    assert (len(result.preemptions), result.solver.status) == (150 * 3 + 50 * 4, "optimal")


def test_the_floor_counts_on_no_victim_of_a_priority_that_the_plan_spares():
    objects = [node(f"n{n}", 8) for n in range(200)]
    objects += [pod(f"x/r{n}-{i}", 1, on=f"n{n}") for n in range(100) for i in range(8)]
    objects += [pod(f"x/w{n}", 8, on=f"n{n}", priority=5) for n in range(100, 200)]
    objects += [pod(f"a/u{n}", 1, priority=9) for n in range(80)]
    result = plan(cluster(*objects), time_limit=0)
    assert (len(result.preemptions), result.solver.victims_lower_bound) == (80, 80)


def test_a_job_that_could_clear_either_leaves_the_scarcer_node():
    objects = [node("roomy", 8, cpus=128), node("plain", 8, cpus=96)]
    objects += [pod("x/young", 8, on="roomy"), pod("x/old", 8, on="plain", age=999)]
    objects += [pod("a/modest", 8, priority=9, age=9), pod("a/hungry", 8, cpus=120, priority=9)]
    result = plan(cluster(*objects), time_limit=0)
    assert placed(result) == {"a/modest": "plain", "a/hungry": "roomy"}


def started(proposal):
    return {name for start in proposal.starts for name in start.nodes}


@pytest.mark.parametrize("time_limit", [0, 2])
def test_a_search_that_the_clock_cuts_short_starts_what_the_greedy_pass_does(time_limit):
    facts = crowded(5, urgent=60)
    expected = started(propose_quickly(state(facts)))
    with patch("apportion.solver.problem.effort.time") as time:
        time.monotonic.side_effect = count(step=0.05)  # A machine that is far too slow.
        proposal = propose(state(facts), time_limit)
    assert started(proposal) == expected
    assert len(expected) == 60


@pytest.mark.parametrize("route", [propose_quickly, lambda facts: propose(facts, 0)])
def test_an_eviction_earns_a_new_try_only_for_jobs_that_it_may_help(route):
    """No two of the 60 jobs that cannot start are alike, and 50 evictions follow them."""
    objects = [node(f"n{n}", 2) for n in range(50)]
    objects += [pod(f"x/r{n}", 1, on=f"n{n}") for n in range(50)]
    objects += [pod(f"x/s{n}", 1, on=f"n{n}", priority=9) for n in range(50)]
    objects.append(node("spare", 2, taints=[CORDON]))  # So each seems to have a chance.
    objects += [pod(f"a/big{n}", 2, cpus=1 + n, priority=5, age=9) for n in range(60)]
    objects += [pod(f"a/u{n}", 1, priority=5) for n in range(50)]
    with patch.object(Greedy, "fit", autospec=True, side_effect=Greedy.fit) as fit:
        assert len(route(state(cluster(*objects))).starts) == 50
    assert fit.call_count < 60 * 50 / 5  # A few hundred tries go on keeping the proof.


@pytest.mark.parametrize("route", [propose_quickly, lambda facts: propose(facts, 0)])
def test_a_job_that_was_passed_over_takes_what_a_later_eviction_leaves(route):
    text = "classes: {meek: {priority: 9, preempts: false}}"
    meek, bold = pod("a/meek", 1, priority=9, class_name="meek"), pod("a/bold", 1, priority=5)
    facts = cluster(node("n", 2), pod("x/r", 2, on="n"), meek, bold)
    assert started(route(state(facts, text))) == {"a/meek", "a/bold"}


@pytest.mark.parametrize("later", [5, 9])
def test_small_jobs_leave_the_only_nodes_that_later_jobs_could_clear(later):
    objects = [node(f"whole{n}", 8) for n in range(4)] + [node(f"n{n}", 4) for n in range(300)]
    objects += [pod(f"x/w{n}", 8, on=f"whole{n}") for n in range(4)]
    objects += [pod(f"x/r{n}-{i}", 2, on=f"n{n}") for n in range(300) for i in range(2)]
    objects += [pod(f"a/u{n}", 1, priority=9, age=9) for n in range(104)]
    objects += [pod(f"a/big{n}", 8, priority=later) for n in range(4)]
    result = plan(cluster(*objects), time_limit=2)
    assert (len(result.placements), len(result.preemptions)) == (104 + 4, 52 + 4)


def backlog(seed):
    """More urgent pods than the cluster could hold, of shapes that strand CPUs or GPUs."""
    draw = random.Random(seed)
    objects = [node(f"n{n}", 8, cpus=96) for n in range(16)]
    for n in range(16):
        for i, gpus in enumerate(draw.choice([(4, 2, 1, 1), (2, 2, 1, 1, 1, 1), (4, 4), (8,)])):
            cpus, priority = gpus * draw.randrange(4, 13), draw.choice((0, 0, 0, 9))
            objects.append(pod(f"x/r{n}-{i}", gpus, cpus=cpus, on=f"n{n}", priority=priority))
    for n in range(420):
        gpus = draw.choice((0, 1, 1, 1, 2, 4, 8))
        objects.append(
            pod(f"a/u{n:03}", gpus, cpus=(gpus or 2) * draw.choice((4, 9, 12)), priority=9)
        )
    return state(cluster(*objects))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("time_limit", [QUICK, 0.6])
def test_the_search_never_passes_over_a_job_that_the_greedy_pass_gets_to(seed, time_limit):
    facts = backlog(seed)
    greedy, searched = (started(propose(facts, each, clocked=False)) for each in (0, time_limit))
    # One tenant's pods of one age and priority go by name.
    assert greedy == searched or min(greedy ^ searched) in searched
