"""A tenant's `pools` in order of preference, and `one_pool_per_role`."""

import random
from collections import Counter

import pytest

from apportion.adapters.memory_store import MemoryStore
from apportion.core.commit.kernel import commit
from apportion.core.ledger.leader import Leader
from apportion.solver.scout import EarliestScout
from apportion.spec.errors import InputError
from apportion.spec.model.constraints import NODE_NAME, NodeFilter, Requirement
from apportion.spec.model.proposal import Code, Offer
from support.build import (
    GPU,
    NOW,
    cluster,
    node,
    placed,
    plan,
    pod,
    policy,
    proposal,
    selector,
    start,
    state,
    victims,
)


def terms(own="", pools="b, a"):
    defined = "pools: {a: {kind: a}, b: {kind: b}, c: {kind: c}}\n"
    return defined + f"tenants: {{org: {{pools: [{pools}]}}, t: {{parent: org, {own}}}}}\n"


ONE_POOL = terms("one_pool_per_role: true")


def nodes(gpus=8, **counts):
    return [node(f"{kind}{n}", gpus, kind=kind) for kind in counts for n in range(counts[kind])]


def gang(size, gpus=8, name="w", **fields):
    return [pod(f"t/{name}{n}", gpus, gang="g", **fields) for n in range(size)]


def kinds(result, prefix="t/"):
    return Counter(host[0] for task, host in placed(result).items() if task.startswith(prefix))


def test_jobs_fill_the_pools_in_order_and_unlisted_nodes_last():
    # Packing alone would choose the nodes that are partly used.
    running = [pod("x/a", 1, on="a0"), pod("x/c", 2, on="c0")]
    jobs = [pod(f"t/p{n}", 5, age=9 - n) for n in range(3)]
    result = plan(cluster(*nodes(a=1, b=1, c=1), *running, *jobs), terms())
    assert placed(result) == {"t/p0": "b0", "t/p1": "a0", "t/p2": "c0"}


@pytest.mark.parametrize("own", ["guarantee: {GPU@a: 8}", "limit: {GPU@b: 0}"])
def test_a_guarantee_or_a_limit_comes_before_preference(own):
    assert kinds(plan(cluster(*nodes(a=1, b=1, c=1), pod("t/p", 1)), terms(own))) == {"a": 1}


@pytest.mark.parametrize("time_limit", [0.01, 60])
def test_a_preference_is_worth_no_victim(time_limit):
    running = [pod("x/a", 8, on="a0"), pod("x/b", 4, on="b0"), pod("x/c", 4, on="b0")]
    facts = cluster(*nodes(a=1, b=1), *running, pod("t/p", 8, priority=1))
    assert victims(plan(facts, terms(), time_limit=time_limit)) == {"x/a"}


@pytest.mark.parametrize(
    ("size", "expected"),
    [(2, {"b": 2}), (3, {"a": 3}), (4, {"b": 2, "a": 2}), (6, {"b": 2, "a": 3, "c": 1})],
)
def test_a_gang_is_whole_in_one_pool_if_it_can_be(size, expected):
    facts = cluster(*nodes(a=3, b=2, c=9), *gang(size), gangs={"g": size})
    assert kinds(plan(facts, terms())) == expected


def crowded(rng):
    """Pods that greed leaves no room for, so that a search moves the others."""
    hosts = [node(f"{kind}{n}", rng.choice([4, 8]), kind=kind) for kind in "abc" for n in (0, 1)]
    running = [pod(f"x/{h.name}", 2, on=h.name, priority=-1) for h in hosts if rng.random() < 0.4]
    jobs = [pod(f"t/p{n}", rng.randint(1, 4), age=99 - n) for n in range(rng.randint(3, 6))]
    jobs += [
        pod(f"t/q{n}", rng.choice([3, 4, 6, 8]), rules=selector(kind=rng.choice("ab")))
        for n in range(2)
    ]
    return cluster(*hosts, *running, *jobs)


@pytest.mark.parametrize("seed", range(30))
def test_no_search_leaves_a_job_behind_room_in_a_pool_that_it_prefers(seed):
    facts = crowded(random.Random(seed))
    result = plan(facts, terms())
    hosts = {name: task.node for name, task in facts.tasks.items()} | placed(result)
    free = {name: each.allocatable[GPU] for name, each in facts.nodes.items()}
    for name, host in hosts.items():
        if host and name not in victims(result):
            free[host] -= facts.tasks[name].request[GPU]
    evictors = {each.for_task for each in result.preemptions}
    for name, host in placed(result).items():
        if name.startswith("t/p") and name not in evictors:
            better = [n for n in free if "bac".index(n[0]) < "bac".index(host[0])]
            assert all(free[n] < facts.tasks[name].request[GPU] for n in better), name
    assert len(placed(result)) == len(placed(plan(facts, terms(pools=""))))


def test_the_earlier_jobs_keep_the_preferred_pool_when_room_is_made_in_it():
    jobs = [pod(f"t/p{n}", 2, age=9 - n) for n in range(4)]
    facts = cluster(*nodes(a=1, b=1, c=1), *jobs, pod("t/q", 4, rules=selector(kind="b")))
    assert "".join(host[0] for _, host in sorted(placed(plan(facts, terms())).items())) == "bbaab"


def test_a_role_spans_no_two_pools_and_uses_no_unlisted_one():
    facts = cluster(*nodes(a=1, b=1, c=2), *gang(2), gangs={"g": 2})
    (waiting, _) = plan(facts, ONE_POOL).pending
    assert waiting.reason == "constraint"
    assert "`one_pool_per_role`" in waiting.message
    for hosts in (("a0", "b0"), ("c0", "c1")):
        offered = proposal(start(dict(zip(("t/w0", "t/w1"), hosts, strict=True))))
        assert commit(state(facts, ONE_POOL), offered).code == Code.AFFINITY_UNMET


def with_launcher(size, *pods, **fields):
    """The workers fit only the second pool, and the launcher only the first."""
    launcher = gang(1, 0, "l", rules=selector(kind="b"), **fields)
    members = [*launcher, *gang(size, **fields)]
    return cluster(*nodes(a=size, b=size - 1), *members, *pods, gangs={"g": size + 1})


@pytest.mark.parametrize("size", [2, 250])
@pytest.mark.parametrize("evicts", [False, True])
def test_each_role_has_its_own_pool(size, evicts):
    result = plan(with_launcher(size, *[pod("x/r", 1, on="a0")] * evicts, priority=1), ONE_POOL)
    assert (kinds(result, "t/l"), kinds(result, "t/w")) == ({"b": 1}, {"a": size})
    assert len(victims(result)) == evicts


@pytest.mark.parametrize("scout", [EarliestScout(9), "split"])
def test_a_promise_keeps_each_role_in_one_pool(scout):
    facts = with_launcher(30, max_runtime=100)
    split = {"t/l0": "b0", "t/w0": "b1"} | {f"t/w{n}": f"a{n}" for n in range(1, 30)}
    leader = leading(facts, ONE_POOL, min_member=31)
    leader.tick(NOW + 60, None, (lambda *_: Offer(NOW + 60, split)) if scout == "split" else scout)
    hosts = {(name[2], task.node[0]) for name, task in leader.books.cluster.tasks.items()}
    assert hosts == {("l", "b"), ("w", "a")}


def test_a_promise_that_is_as_early_goes_to_the_preferred_pool():
    leader = leading(cluster(*nodes(a=1, b=1, c=1), pod("t/p", 1, max_runtime=100)), terms())
    leader.tick(NOW + 60, None, EarliestScout(9))
    assert leader.books.cluster.tasks["t/p"].node == "b0"


def leading(facts, text, **options):
    leader = Leader(MemoryStore(), NOW, 10_000)
    leader.change_policy(NOW, policy(text + "aging: 60"))
    for each in facts.nodes.values():
        leader.change_node(NOW, each)
    leader.submit(NOW, list(facts.tasks.values()), **options)
    return leader


def test_a_member_with_its_own_volume_joins_its_role_in_that_pool():
    volume = NodeFilter("volume", ((Requirement(NODE_NAME, "NotIn", ("c0",)),),))
    members = [*gang(1, on="a0"), *gang(1, name="v", rules={"node_filters": (volume,)})]
    facts = cluster(*nodes(a=2, b=1), *members, gangs={"g": 2})
    assert placed(plan(facts, ONE_POOL)) == {"t/v0": "a1"}


def test_one_pool_needs_pools():
    with pytest.raises(InputError, match="no pools to choose from"):
        policy(terms("one_pool_per_role: true", pools=""))
