"""Historical share: mean use fades with a half-life, and counts in the order."""

import pytest

from apportion.core.state.quota.history import Historian, kept_after, mean_use
from apportion.spec.model.cluster import USAGE_UNIT
from apportion.spec.model.events import Evicted
from support.build import GPU, NOW, cluster, node, placed, plan, pod, policy
from support.ledger import Story

HOUR = 3600


def debt(story, tenant):
    books = story.leader.books
    use = mean_use(books.cluster.history[tenant], story.now, books.policy.half_life)
    return use.get(GPU, 0) / USAGE_UNIT


def after_a_burst(text="half_life: 1h", tenant="a"):
    """The tenant has had all 8 GPUs for an hour."""
    story = Story(text)
    story.start(f"{tenant}/burst", 8)
    story.at(HOUR).finish(f"{tenant}/burst")
    return story


def contest(story, *tenants, jobs=8):
    """How many GPUs each tenant gets. The first asks first."""
    for tenant in tenants:
        for number in range(jobs):
            story.submit(f"{tenant}/{number}", cpus=0)
    running = story.tick()
    return [sum(name.startswith(tenant) for name in running) for tenant in tenants]


@pytest.mark.parametrize("half_life", [1, 7, HOUR, 36500 * 86400])
def test_the_past_halves_each_half_life(half_life):
    whole = kept_after(0, half_life)
    assert [whole // kept_after(n * half_life, half_life) for n in (1, 2, 10)] == [2, 4, 1024]
    for seconds in (1, 5, half_life // 3, 7 * half_life // 2, 1000 * half_life):
        exact = 0.5 ** (seconds / half_life)
        assert kept_after(seconds, half_life) / whole == pytest.approx(exact, abs=1e-10)


def test_the_whole_cluster_for_one_half_life_is_a_debt_of_half_of_it():
    story = after_a_burst()
    assert debt(story, "a") == 4
    assert contest(story, "a", "b") == [2, 6]


def test_without_the_key_a_burst_is_forgotten():
    story = after_a_burst("")
    assert contest(story, "a", "b") == [4, 4]
    assert story.leader.books.cluster.history == {}


def test_a_debt_is_paid_back_by_time():
    story = after_a_burst().at(2 * HOUR)
    assert debt(story, "a") == 2
    assert contest(story, "a", "b") == [3, 5]


def test_a_debt_keeps_nothing_idle_and_evicts_nothing():
    story = after_a_burst()
    assert contest(story, "a") == [8]
    assert contest(story.at(5 * HOUR), "b") == [0]
    assert story.events(Evicted) == []


def test_a_debt_weighs_on_the_whole_branch():
    tree = "half_life: 1h\ntenants: {lab: {}, a: {parent: lab}, c: {parent: lab}}"
    assert contest(after_a_burst(tree), "c", "b") == [2, 6]


def test_a_debt_is_weighted_like_a_share():
    story = after_a_burst("half_life: 1h\ntenants: {a: {weight: 2}}")
    assert contest(story, "a", "b") == [4, 4]


def test_a_debt_outlives_its_leader_and_a_change_of_policy():
    story = after_a_burst()
    story.change_leader()
    story.change_policy("half_life: 2h")
    assert debt(story.at(3 * HOUR), "a") == 2


def test_counting_begins_when_the_key_is_set():
    story = Story("half_life: 1h")
    story.start("a/long", 8)
    story.at(HOUR).change_policy("")
    story.at(9 * HOUR).change_policy("half_life: 1h")
    assert debt(story, "a") == 0
    assert debt(story.at(10 * HOUR), "a") == 4


def test_work_counts_for_its_new_tenant_once_its_namespace_moves():
    story = Story("half_life: 1h")
    story.start("a/long", 8)
    story.at(HOUR).change_policy("half_life: 1h\ntenants: {team: {namespaces: [a]}}")
    story.at(2 * HOUR).finish("a/long")
    assert (debt(story, "a"), debt(story, "team")) == (2, 4)


def test_a_victim_counts_until_it_is_gone():
    story = Story("half_life: 1h")
    story.start("a/victim", 8)
    story.submit("b/urgent", 8, priority=9)
    story.tick()
    story.at(HOUR).release("a/victim")
    assert debt(story.at(2 * HOUR), "a") == 2


def test_a_stream_of_small_jobs_does_not_wash_a_debt_away():
    week = 7 * 24 * HOUR
    historian = Historian({}, policy("half_life: 7d"))
    historian.bound(pod("a/big", 8), 0, 1)
    for second in range(1, 2001):
        historian.bound(pod("a/small"), second, 1 if second % 2 else -1)
    use = mean_use(historian.history["a"], 2000, week)
    assert use.get(GPU, 0) / USAGE_UNIT == pytest.approx(8 * (1 - 0.5 ** (2000 / week)), rel=0.01)


def test_a_dump_has_no_past():
    pods = [pod("a/old", 2, on="n", age=NOW), pod("b/new", 3, on="n")]
    pods += [pod("a/next", 3), pod("b/next", 3)]
    assert placed(plan(cluster(node("n", 8), *pods), "half_life: 1h")) == {"a/next": "n"}
