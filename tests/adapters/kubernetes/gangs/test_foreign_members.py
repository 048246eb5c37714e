"""A gang with a member that waits for another scheduler."""

import msgspec

from apportion import api
from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.adapters.kubernetes.live import LiveCluster
from apportion.adapters.kubernetes.served import read_served
from support.kube.manifests import load, node
from support.kube.owners import member, ray

OWNER = ray({"groupName": "a", "replicas": 1})
WORKER = member("worker", "RayCluster", {"ray.io/group": "a"}, schedulerName="apportion")


def head(state="Pending"):
    labels = {"ray.io/node-type": "head"}
    return member("head", "RayCluster", labels, state=state, schedulerName="default-scheduler")


def test_a_plan_names_it():
    cluster = load(node("n1"), OWNER, WORKER, head())
    (waiting,) = api.plan(cluster).pending
    assert "its member ml/head waits for another scheduler" in waiting.message
    assert len(api.plan(cluster, scope="all").placements) == 2
    assert len(api.plan(load(node("n1"), OWNER, WORKER, head("Running"))).placements) == 1


def test_a_live_cluster_knows_of_it_until_it_is_bound():
    def served(body):
        kind = type_of(body["apiVersion"], body["kind"])
        return kind, read_served(kind, msgspec.Raw(msgspec.json.encode(body)))

    def awaited():
        live.refresh()
        return {name: task.gang_terms.elsewhere for name, task in live.tasks.items()}

    live = LiveCluster()
    live.put(*served(OWNER))
    live.put(*served(WORKER))
    assert awaited() == {"ml/worker": ""}
    live.put_foreign(served(head())[1])
    assert awaited() == {"ml/worker": "ml/head"}
    live.put(*served(head("Running")))
    assert awaited() == {"ml/worker": "", "ml/head": ""}
