from apportion.solver.greedy import Greedy
from apportion.solver.sieve import Sieve
from support.build import cluster, node, pod, state

GUARANTEE = "tenants: {a: {guarantee: {GPU: 2}}}"


def hopeful(*objects):
    chances = Sieve(Greedy(state(cluster(*objects), GUARANTEE))).sift()
    return {job.name for job, has_one in chances.items() if has_one}


def test_only_a_job_that_fits_the_guarantee_may_hope_to_reclaim():
    running = pod("a/old", 1, on="n"), pod("b/borrower", 3, on="n")
    assert hopeful(node("n", 4), *running, pod("a/small", 1), pod("a/large", 2)) == {"a/small"}


def test_evicting_its_tenants_own_work_makes_room_in_the_guarantee():
    running = pod("a/old", 1, on="n"), pod("b/borrower", 3, on="n", priority=9)
    assert hopeful(node("n", 4), *running, pod("a/large", 2, priority=5)) == {"a/large"}
