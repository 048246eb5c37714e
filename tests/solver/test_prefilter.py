import random

from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.prefilter import Prefilter
from apportion.solver.search import propose_quickly
from support.build import cluster, node, pod, state

GUARANTEE = "tenants: {a: {guarantee: {GPU: 2}}}"


def hopeful(*objects):
    gained, _ = Prefilter(Greedy(state(cluster(*objects), GUARANTEE))).refresh()
    return {job.name for job in gained}


def test_only_a_job_that_fits_the_guarantee_may_hope_to_reclaim():
    running = pod("a/old", 1, on="n"), pod("b/borrower", 3, on="n")
    assert hopeful(node("n", 4), *running, pod("a/small", 1), pod("a/large", 2)) == {"a/small"}


def test_evicting_its_tenants_own_work_makes_room_in_the_guarantee():
    running = pod("a/old", 1, on="n"), pod("b/borrower", 3, on="n", priority=9)
    assert hopeful(node("n", 4), *running, pod("a/large", 2, priority=5)) == {"a/large"}


def test_filtering_by_guarantee_changes_no_plan(monkeypatch):
    dice = random.Random(0)
    tree = "tenants:\n  p: {}\n  a: {parent: p, guarantee: {GPU: 3}}\n"
    tree += "  b: {parent: p, guarantee: {GPU: 2, cpu: 2}}"

    def any_pod(number, **fields):
        name, gpus = f"{dice.choice('abc')}/{number}", dice.randrange(3)
        return pod(name, gpus, priority=dice.randrange(3), age=dice.randrange(99), **fields)

    states = []
    for _ in range(60):
        running = [any_pod(n, on=f"n{n % 2}") for n in range(6)]
        waiting = [any_pod(n) for n in range(6, 11)]
        states.append(state(cluster(node("n0", 4), node("n1", 4), *running, *waiting), tree))
    filtered = [propose_quickly(each).starts for each in states]
    assert sum(any(start.victims for start in starts) for starts in filtered) > 15
    monkeypatch.setattr(Prefilter, "_fit_their_guarantees", lambda *_: True)
    assert [propose_quickly(each).starts for each in states] == filtered
