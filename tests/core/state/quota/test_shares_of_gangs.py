from apportion.spec.model.events import Evicted, EvictionReason
from support.build import NOW, cluster, node, pod, state


def test_a_gang_demands_the_same_while_it_is_being_evicted():
    gang = pod("a/launcher", cpus=8, on="n", gang="g"), pod("a/worker", 1, on="n", gang="g")
    facts = cluster(node("n", 1, cpus=10), *gang, pod("b/job", cpus=8), gangs={"g": 2})
    before = state(facts, "evict_for_share: true")
    why = {"node": "n", "for_task": "b/job", "reason": EvictionReason.PRIORITY, "until": NOW + 30}
    after = before.after([Evicted(at=NOW, task=task.name, **why) for task in gang])
    for each in (before, after):
        assert each.shares.sizes[each.works["b/job"].tenant]["cpu"] == 5000
