"""Roles and topology, by hand and against a search that tries every placement and every victim."""

from collections import Counter
from datetime import datetime
from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.bounds import unavoidable_victims
from apportion.solver.preemption.preemptor import Preemptor
from apportion.spec.model.cluster import GangTerms
from apportion.spec.model.constraints import Together
from support.build import (
    GPU,
    NOW,
    cluster,
    node,
    placed,
    plan,
    pod,
    policy,
    reasons,
    selector,
    state,
    term,
    victims,
)
from support.examples import search

HEAD = GangTerms((("head", 1),))
ONE_BLOCK = Together("g", "block")


def racks(sizes, gpus=8):
    """`sizes` gives the number of nodes in each rack of each block."""
    return [
        node(f"b{b}r{r}n{n}", gpus, block=f"b{b}", rack=f"b{b}r{r}")
        for b, block in enumerate(sizes)
        for r, count in enumerate(block)
        for n in range(count)
    ]


def gang(count, gpus, *together, size=None, **fields):
    def rules(rank):
        sliced = (Together(f"g/{rank // size}", "rack"),) if size else ()
        return {"together": (*together, *sliced)}

    return [pod(f"a/g-{i}", gpus, gang="a/g", rules=rules(i), **fields) for i in range(count)]


def rack_of(host):
    return host.partition("n")[0]


def member(name, role, terms, gpus=1, **fields):
    return pod(f"b/{name}", gpus, gang="b/g", role=role, gang_terms=terms, **fields)


def test_the_core_takes_the_oldest_of_each_role():
    terms = GangTerms((("server", 1), ("worker", 2)))
    workers = [member(f"w{i}", "worker", terms, age=9 - i) for i in range(4)]
    facts = cluster(node("n", 3), *workers, member("s", "server", terms), gangs={"b/g": 2})
    assert set(placed(plan(facts))) == {"b/w0", "b/w1", "b/s"}


def test_a_gang_says_which_role_it_lacks():
    workers = [member(f"w{i}", "worker", HEAD) for i in range(3)]
    result = plan(cluster(node("n", 8), *workers, gangs={"b/g": 2}))
    assert set(reasons(result).values()) == {"gang_incomplete"}
    assert "0 of the 1 pods that it needs in the role head" in result.pending[0].message


def test_a_lost_head_is_replaced_before_another_worker():
    running = [member(f"w{i}", "worker", HEAD, on="n", age=50) for i in range(2)]
    waiting = member("w2", "worker", HEAD, age=9), member("h", "head", HEAD)
    assert set(placed(plan(cluster(node("n", 3), *running, *waiting, gangs={"b/g": 2})))) == {"b/h"}


def test_a_head_goes_only_with_its_workers():
    nodes = node("n0", 2), node("n1", 1), node("n2", 1)
    workers = [member(f"w{i}", "worker", HEAD, on=f"n{i}") for i in (1, 2)]
    head, urgent = member("h", "head", HEAD, 2, on="n0"), pod("a/x", 2, priority=1)
    facts = cluster(*nodes, head, *workers, urgent, gangs={"b/g": 1})
    assert victims(plan(facts)) == {"b/h", "b/w1", "b/w2"}


@pytest.mark.parametrize(("guarantee", "lost"), [(0, 4), (2, 2)])
def test_an_indivisible_gang_does_not_shield_what_it_borrows(guarantee, lost):
    terms = GangTerms(indivisible=True)
    members = [member(f"m{i}", "", terms, on="n", age=9 - i) for i in range(4)]
    facts = cluster(node("n", 4), *members, pod("a/x", 2), gangs={"b/g": 2})
    text = "tenants: {a: {guarantee: {GPU: 2}}, b: {guarantee: {GPU: OWN}}}".replace(
        "OWN", str(guarantee)
    )
    result = plan(facts, text)
    assert (set(placed(result)), len(victims(result))) == ({"a/x"}, lost)


@pytest.mark.parametrize(("cpus", "lost"), [(60, {"b/h", "b/w"}), (7, set())])
def test_guaranteed_workers_do_not_shield_a_head_that_strands_gpus(cpus, lost):
    head, worker = member("h", "head", HEAD, 0, cpus=cpus, on="n0"), member("w", "", HEAD, on="n1")
    nodes, owed = (node("n0", 8), node("n1", 1, cpus=8)), pod("a/x", 8, cpus=56)
    text = "tenants: {a: {guarantee: {GPU: 8}}, b: {guarantee: {GPU: 1}}}"
    result = plan(cluster(*nodes, head, worker, owed, gangs={"b/g": 1}), text)
    assert (placed(result), victims(result)) == ({"a/x": "n0"}, lost)


def test_a_protected_worker_cannot_shield_a_head_that_borrows():
    head, worker = member("h", "head", HEAD, 3), member("w", "worker", HEAD, class_name="kept")
    text = """classes: {kept: {preemptible: false}}
tenants: {a: {guarantee: {GPU: 3}}, b: {guarantee: {GPU: 1}}}"""
    assert not placed(plan(cluster(node("n", 4), head, worker, gangs={"b/g": 1}), text))


@pytest.mark.parametrize(
    ("presumed", "text", "started"),
    [
        (True, "tenants: {b: {limit: {GPU: 4}}}", 4),
        (False, "tenants: {b: {limit: {GPU: 4}}}", 0),
        (True, "tenants: {b: {limit: {GPU: 8}}}", 0),
        (True, "classes: {c: {preemptible: false}}\ntenants: {a: {guarantee: {GPU: 5}}}", 3),
    ],
)
def test_a_presumed_gang_that_its_policy_would_never_start_is_a_sweep(presumed, text, started):
    terms = GangTerms(presumed=presumed)
    members = [member(f"m{i}", "", terms, class_name="c") for i in range(8)]
    facts = cluster(node("n", 8), pod("a/x", 1, on="n"), *members, gangs={"b/g": 8})
    assert len(placed(plan(facts, text))) == started


ZONAL = {"rules": selector(rack="b0r0")}
IN_ONE_RACK = "classes: {c: {required_topology: rack}}"


@pytest.mark.parametrize(
    ("own", "other", "text", "started"),
    [
        ({}, {}, "", 0),
        ({}, {"service": True, "max_runtime": 60}, "", 0),
        ({}, {"service": True}, "", 7),
        ({"priority": 5, "preempts": False}, {"service": True}, "", 7),
        ({"priority": 5}, {"service": True}, "", 8),
        (ZONAL, {}, "", 3),
        ({}, {}, IN_ONE_RACK, 4),
        ({"labels": {"app": "x"}, "rules": {"anti_affinity": (term("x"),)}}, {}, "", 2),
    ],
)
def test_so_is_one_that_has_no_place_beside_the_services(own, other, text, started):
    terms = GangTerms(presumed=True)
    members = [member(f"m{i}", "", terms, class_name="c", **own) for i in range(8)]
    busy = pod("a/x", 1, on="b0r0n0", **other)
    facts = cluster(*racks([[1, 1]], gpus=4), busy, *members, gangs={"b/g": 8})
    assert len(placed(plan(facts, text))) == started


def test_a_sweep_is_found_when_a_service_comes_and_forgotten_when_it_goes():
    members = [member(f"m{i}", "", GangTerms(presumed=True)) for i in range(2)]
    now, sizes = None, []
    for others in ([], [pod("a/x", 1, on="n", service=True)], [pod("a/y", 1, on="n")]):
        now = State(cluster(node("n", 2), *members, *others, gangs={"b/g": 2}), policy(), NOW, now)
        sizes.append(now.gangs["b/g"].quorum)
    assert sizes == [2, 1, 2]


def two_ranks(first=None):
    terms = GangTerms(presumed=True)
    return [
        member(f"m{i}", "", terms, 8, priority=5, nominated=on)
        for i, on in enumerate((first, None))
    ]


def test_a_presumed_gang_does_not_evict_a_service_for_one_rank():
    busy = pod("a/batch", 8, on="n0", priority=5), pod("a/web", 8, on="n1", service=True)
    result = plan(cluster(node("n0", 8), node("n1", 8), *busy, *two_ranks(), gangs={"b/g": 2}))
    assert not victims(result)


@pytest.mark.parametrize(
    "leaving", [[], [pod("a/web", 8, on="n1", service=True, terminating=True)]]
)
def test_a_sweep_that_has_evicted_a_service_takes_its_room(leaving):
    busy = pod("a/batch", 8, on="n0", priority=5), pod("a/web-again", 8, service=True)
    facts = cluster(
        node("n0", 8), node("n1", 8), *busy, *leaving, *two_ranks("n1"), gangs={"b/g": 2}
    )
    assert placed(plan(facts, "tenants: {a: {}, b: {}}")) == {"b/m0": "n1"}


def test_a_presumed_gang_that_runs_in_part_goes_on_pod_by_pod():
    terms = GangTerms(presumed=True)
    members = [member(f"m{i}", "", terms, on="n" if i < 1 else None) for i in range(4)]
    assert (
        len(placed(plan(cluster(node("n", 4), pod("a/x", 2, on="n"), *members, gangs={"b/g": 4}))))
        == 1
    )


def test_a_spare_member_that_fits_nowhere_does_not_hold_up_the_core():
    members = [
        member(f"m{i}", "", GangTerms(), gpus, age=9 - i) for i, gpus in enumerate((9, 1, 1))
    ]
    assert set(placed(plan(cluster(node("n", 8), *members, gangs={"b/g": 2})))) == {"b/m1", "b/m2"}


@pytest.mark.parametrize(("count", "time_limit"), [(1, 0.1), (1, 60), (2, 60)])
def test_first_members_go_where_those_that_are_made_later_will_fit(count, time_limit):
    rules = {"together": (Together("g", "rack", later=((GPU, 16),)),)}
    first = [pod(f"a/g-{i}", 0, gang="a/g", rules=rules) for i in range(count)]
    busy = [pod(f"b/{host}", 8, on=host) for host in ("b0r1n0", "b0r1n1")]
    facts = cluster(*racks([[1, 3, 2]]), *busy, *first, gangs={"a/g": count})
    assert set(map(rack_of, placed(plan(facts, time_limit=time_limit)).values())) == {"b0r2"}


@pytest.mark.parametrize("time_limit", [0.1, 60])
def test_slices_take_the_one_block_whose_racks_hold_them(time_limit):
    sizes = [[3] * 40, [4] * 15 + [7, 1], [3, 2] * 30]
    facts = cluster(*racks(sizes), *gang(64, 8, ONE_BLOCK, size=4), gangs={"a/g": 64})
    nodes = placed(plan(facts, time_limit=time_limit))
    assert {host[:2] for host in nodes.values()} == {"b1"}
    assert all(
        len({rack_of(nodes[f"a/g-{i + k}"]) for k in range(4)}) == 1 for i in range(0, 64, 4)
    )


@pytest.mark.parametrize(("count", "used"), [(2, {"b1r1"}), (5, {"b1r0", "b1r1"})])
def test_a_preferred_level_takes_the_fewest_and_tightest_domains(count, used):
    wishes = Together("g", "rack", required=False), Together("g", "block", required=False)
    facts = cluster(*racks([[1] * 4, [3, 2, 1, 1]]), *gang(count, 8, *wishes), gangs={"a/g": count})
    assert set(map(rack_of, placed(plan(facts)).values())) == used


def test_a_preference_finds_its_rack_in_whichever_block_has_one():
    wish = Together("g", "rack", required=False)
    facts = cluster(*racks([[1, 1], [1, 2, 1]]), *gang(2, 8, ONE_BLOCK, wish), gangs={"a/g": 2})
    assert set(map(rack_of, placed(plan(facts)).values())) == {"b1r1"}


def test_a_core_goes_where_its_extras_can_follow():
    facts = cluster(*racks([[2, 9, 5, 3]]), *gang(5, 8, Together("g", "rack")), gangs={"a/g": 2})
    assert Counter(map(rack_of, placed(plan(facts)).values())) == {"b0r2": 5}


def test_a_replacement_returns_to_its_slice():
    first, second = gang(2, 8, size=2)
    first = pod(
        first.name, 8, on="b0r1n0", gang="a/g", rules={"together": first.constraints.together}
    )
    facts = cluster(*racks([[1, 2, 1]]), first, second, gangs={"a/g": 2})
    assert placed(plan(facts)) == {"a/g-1": "b0r1n1"}


def test_another_namespace_cannot_pin_a_group():
    intruder = pod("b/x", 8, on="b0r0n0", rules={"together": (ONE_BLOCK,)})
    facts = cluster(*racks([[1], [2]]), intruder, *gang(2, 8, ONE_BLOCK), gangs={"a/g": 2})
    assert len(placed(plan(facts))) == 2


@pytest.mark.parametrize("launcher", [False, True])
def test_victims_are_the_fewest_of_any_rack(launcher):
    """All are full, and only the last of many has one pod to a node."""
    nodes, running = racks([[4] * 120]), []
    for host in nodes:
        each = 8 if host.labels["rack"] == "b0r119" else 2
        running += [pod(f"b/{host.name}-{i}", each, on=host.name) for i in range(8 // each)]
    members = gang(4, 8, Together("g", "rack"), priority=1)
    members += [pod("a/launcher", gang="a/g", priority=1)] * launcher
    facts = cluster(*nodes, *running, *members, gangs={"a/g": len(members)})
    result = plan(facts, time_limit=1)
    assert (len(victims(result)), result.solver.victims_lower_bound) == (4, 4)


def test_small_tasks_take_the_victims_that_make_most_places():
    nodes, running = racks([[30, 30]]), []
    for number, host in enumerate(nodes):
        sizes = [(1,) * 8, (4, 2, 1, 1), (8,)][number % (3 if number >= 30 else 2)]
        running += [pod(f"b/{host.name}-{i}", n, on=host.name) for i, n in enumerate(sizes)]
    members = gang(100, 1, Together("g", "rack"), priority=1)
    result = plan(cluster(*nodes, *running, *members, gangs={"a/g": 100}), time_limit=0.1)
    assert (len(victims(result)), result.solver.status) == (15, "optimal")


def test_a_promise_keeps_slices_in_racks():
    nodes = racks([[1, 1, 1, 1], [2, 2]])
    ends = {host.name: 100 if host.name < "b1" else 900 for host in nodes}
    running = [pod(f"b/{host}", 8, on=host, max_runtime=end) for host, end in ends.items()]
    facts = cluster(*nodes, *running, *gang(4, 8, ONE_BLOCK, size=2, age=7200), gangs={"a/g": 4})
    [start_by] = {entry.start_by for entry in plan(facts).pending}
    assert 900 <= datetime.fromisoformat(start_by).timestamp() - NOW < 1000


@st.composite
def contests(draw):
    """A gang with groups waits, on small racks that gangs with roles and single pods fill."""
    shapes = [[[2], [1, 1]], [[1, 2], [1]], [[2, 2]], [[1], [1], [2]]]
    nodes, running = racks(draw(st.sampled_from(shapes)), gpus=2), []
    minimums = draw(st.sampled_from([(), (("head", 1),), (("head", 1), ("worker", 2))]))
    terms = GangTerms(minimums, indivisible=draw(st.sampled_from([False, False, True])))
    for host in nodes:
        for gpus in draw(st.sampled_from([(), (1,), (2,), (1, 1), (1, 1)])):
            name, role = f"r{len(running)}", draw(st.sampled_from(["", "", "head", "worker"]))
            fields = {"gang": "b/g", "role": role, "gang_terms": terms} if role else {}
            running.append(pod(f"b/{name}", gpus, on=host.name, age=len(running), **fields))
    count, size = draw(st.sampled_from([(2, None), (3, None), (4, 2), (3, 2)]))
    levels = draw(st.sampled_from([(), (ONE_BLOCK,), (Together("g", "rack"),)]))
    waiting = gang(count, draw(st.integers(1, 2)), *levels, size=size, priority=1)
    sizes = {"a/g": count, "b/g": draw(st.integers(1, 3))}
    return cluster(*nodes, *running, *waiting, gangs=sizes)


def leaves_it_whole(facts, gone):
    members = [task for task in facts.tasks.values() if task.gang == "b/g"]
    staying = [task for task in members if task not in gone]
    if not staying or staying == members:
        return True
    terms, left = members[0].gang_terms, Counter(task.role for task in staying)
    hit = {task.role for task in members if task in gone}
    least = max(facts.gangs["b/g"], sum(count for _, count in terms.minimums))
    has_roles = all(left[role] >= count for role, count in terms.minimums if role in hit)
    return len(staying) >= least and has_roles and not terms.indivisible


def keeps_together(facts, layout):
    domains = {
        (each, facts.nodes[host].labels[each.key])
        for task, host in layout
        for each in task.constraints.together
    }
    return len(domains) == len({each for each, _ in domains})


def fewest_victims(facts):
    running = [task for task in facts.tasks.values() if task.node]
    waiting = [task for task in facts.tasks.values() if not task.node]
    layouts = (
        list(zip(waiting, hosts, strict=True))
        for hosts in product(facts.nodes, repeat=len(waiting))
    )
    loads = {
        frozenset(Counter(host for _, host in layout).items())
        for layout in layouts
        if keeps_together(facts, layout)
    }
    for count in range(len(running) + 1):
        for gone in combinations(running, count):
            free = dict.fromkeys(facts.nodes, 2)
            for task in running:
                free[task.node] -= task.request[GPU] * (task not in gone)
            each = waiting[0].request[GPU]
            fit = any(all(free[host] >= n * each for host, n in load) for load in loads)
            if fit and leaves_it_whole(facts, gone):
                return count
    return None


@search(600, quick=120)
@given(contests())
def test_the_plan_has_the_fewest_victims_that_keep_every_rule(facts):
    result, fewest = plan(facts), fewest_victims(facts)
    layout = [(facts.tasks[name], host) for name, host in placed(result).items()]
    assert (len(victims(result)) if layout else None) == fewest
    assert keeps_together(facts, layout)
    assert leaves_it_whole(facts, [facts.tasks[name] for name in victims(result)])
    assert result.solver.status == "optimal"


@search(600, quick=120)
@given(contests())
def test_no_search_misses_a_place_and_no_floor_is_too_high(facts):
    now, fewest = state(facts), fewest_victims(facts)
    greedy, [job] = Greedy(now), now.waiting
    finder = Search(Rooms(now, now.used), now.eligible, neighbours=now.neighbours)
    assert bool(finder.find(job)) == greedy.fit(job) == (fewest == 0)
    if fewest and Preemptor(greedy).evict_for(job):
        assert unavoidable_victims(greedy, greedy.draft.starts) <= fewest
