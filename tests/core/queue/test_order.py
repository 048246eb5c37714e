from apportion.core.queue.order import Queue
from support.build import cluster, node, pod, state


def order(text, *pods, **fields):
    queue, names = Queue(state(cluster(node("n1", 100, cpus=100), *pods, **fields), text)), []
    while job := queue.pop():
        queue.chose(job)
        names.append(job.name)
    return names


def many(tenant, count, gpus=1, **fields):
    return [pod(f"{tenant}/{n}", gpus, **fields) for n in range(count)]


def tenants(names):
    return "".join(name[0] for name in names)


def test_guarantee_comes_before_priority_until_it_is_used_up():
    names = order("tenants: {b: {guarantee: {GPU: 2}}}", *many("b", 3), pod("a/x", 1, priority=9))
    assert tenants(names) == "bbab"


def test_weights_may_be_fractions():
    names = order("tenants: {a: {weight: 1.5}}", *many("a", 6), *many("b", 4))
    assert tenants(names) == "ababaababa"


def test_running_work_counts_in_the_share():
    assert tenants(order("", pod("a/r", 2, on="n1"), *many("a", 1, age=9), *many("b", 3))) == "bbab"


def test_shares_are_compared_level_by_level():
    text = "tenants: {org: {}, a: {parent: org}, b: {parent: org}}"
    assert tenants(order(text, *many("a", 2), *many("b", 2), *many("c", 4))) == "acbcacbc"


def test_the_dominant_resource_decides():
    pods = [pod("a/r", 0, cpus=30, on="n1"), pod("b/r", 20, on="n1"), *many("a", 1), *many("b", 1)]
    assert tenants(order("", *pods)) == "ba"


def test_priority_can_be_confined_to_a_tenant():
    pods = [pod("a/low", 1, age=9), pod("a/high", 1, priority=9), pod("b/low", 1, age=5)]
    assert order("", *pods) == ["a/high", "b/low", "a/low"]
    assert order("priority_scope: tenant", *pods) == ["b/low", "a/high", "a/low"]


def test_a_gang_is_as_old_as_its_oldest_pod_and_its_extras_follow_it():
    members = [pod("a/g0", 1, gang="g", age=9, priority=9), pod("a/g1", 1, gang="g", age=2)]
    extra = pod("a/g2", 1, gang="g", priority=9)
    names = order("", *members, extra, pod("a/x", 1, age=5), gangs={"g": 2})
    assert names == ["a/g0", "a/g2", "a/x"]
