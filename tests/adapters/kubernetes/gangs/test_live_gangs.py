"""Gangs in a cluster that is kept up to date, where pods and owners come in any order."""

import random
from functools import partial
from itertools import count

import msgspec
import pytest
from msgspec.structs import asdict, replace

from apportion.adapters.kubernetes import load as dumps
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.adapters.kubernetes.live import LiveCluster
from apportion.adapters.kubernetes.served import read_served
from apportion.adapters.kubernetes.translation.gangs.tracker import OWNER_WAIT
from support.kube.manifests import GPU, load, node, thing
from support.kube.owners import INDEX, VOLCANO, job, job_set, kubeflow, lws, member, ray, replicated


def put(live, body, *, gone=False):
    kind = type_of(body["apiVersion"], body["kind"])
    served = read_served(kind, msgspec.Raw(msgspec.json.encode(body)))
    live.put(kind, replace(served, body=None) if gone else served)


def random_pod(pick):
    index, role = pick("0123"), pick("ab")
    in_set = {"jobset.sigs.k8s.io/jobset-name": "w", "jobset.sigs.k8s.io/replicatedjob-name": role}
    in_lws = {
        "leaderworkerset.sigs.k8s.io/name": "w",
        "leaderworkerset.sigs.k8s.io/worker-index": index,
    }
    owner, labels = pick(
        [
            *[("Job", {INDEX: index})] * 3,
            ("Job", {INDEX: index, **in_set}),
            ("MPIJob", {"training.kubeflow.org/replica-type": pick(["launcher", "worker"])}),
            ("RayCluster", pick([{"ray.io/node-type": "head"}, {"ray.io/group": "a"}])),
            ("StatefulSet", in_lws),
            (pick(["DaemonSet", "ReplicaSet"]), {}),
            (None, {"volcano.sh/task-spec": role, "id": index}),
        ]
    )
    marks = pick(
        [
            *[{}] * 3,
            {"scheduling.k8s.io/group-name": "g"},
            {"kueue.x-k8s.io/podset-required-topology": "rack"},
            {
                "kueue.x-k8s.io/pod-group-name": "g",
                "kueue.x-k8s.io/pod-group-total-count": pick("23x"),
            },
        ]
    )
    state = pick(["Pending", "Pending", "Running", "Succeeded", "Failed"])
    return member(f"p{pick(range(8))}", owner, labels, marks, state)


def random_other(pick):
    wish = {"annotations": {"apportion/gang": pick(["", "", "true", "false", "2"])}}
    order = {"startupPolicyOrder": pick(["InOrder", "AnyOrder"])}
    parts = [{"name": "part", "subGroupSize": 2, "matchLabelKeys": ["id"]}]
    volcano = {"minMember": pick([2, 3]), "subGroupPolicy": pick([[], parts])}
    volcano |= pick([{}, {"networkTopology": {}}, {"priorityClassName": "c"}])
    leaf = {
        "tier": 1,
        "members": [{"type": "Node", "selector": {"exactMatch": {"name": pick(["n1", "n2"])}}}],
    }
    limited = pick([f"requests.{GPU}", "count/pods"])
    levels = [{"nodeLabel": key} for key in (pick(["zone", "block"]), "rack")]
    return pick(
        [
            node(pick(["n1", "n2"])),
            job(
                pick([4, 8]),
                wish,
                {"succeeded": pick([0, 1, 2])},
                activeDeadlineSeconds=pick([5, None]),
            ),
            job_set(replicated("a", 1, 2), replicated("b", 1, 1), startupPolicy=order),
            kubeflow(
                "MPIJob",
                {"Launcher": 1, "Worker": 2},
                wish,
                launcherCreationPolicy=pick(["", "WaitForWorkersReady"]),
            ),
            ray({"groupName": "a", "replicas": 2, "minReplicas": 1, "numOfHosts": pick([1, 2])}),
            lws(pick([2, 3])),
            thing("PodGroup", "g", VOLCANO, spec=volcano),
            thing("HyperNode", "leaf", "topology.volcano.sh/v1alpha1", spec=leaf),
            thing("Topology", "t", "kueue.x-k8s.io/v1beta1", spec={"levels": levels}),
            thing("ResourceQuota", "q", spec={"hard": {limited: pick("39")}}),
            thing("PriorityClass", "c", "scheduling.k8s.io/v1", value=pick([1, 2])),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_they_equal_those_of_a_dump_after_any_changes(seed, monkeypatch):
    monkeypatch.setattr(dumps, "Inventory", partial(Inventory, watched=True))  # For its wording.
    rng, live = random.Random(seed), LiveCluster(count(step=OWNER_WAIT).__next__)
    present = {("Namespace", "ml"): thing("Namespace", "ml")}
    for _ in range(150):
        for _ in range(rng.randint(1, 3)):
            body = rng.choice([random_pod, random_other])(rng.choice)
            put(live, body, gone=(gone := rng.random() < 0.15))
            present[key := (body["kind"], body["metadata"]["name"])] = body
            if gone:
                del present[key]
        for _ in range(2):  # By the second, no pod waits for its owner any more.
            before, changed = dict(live.tasks), live.refresh()
            assert changed == {n for n in before | live.tasks if before.get(n) != live.tasks.get(n)}
            assert {task.gang for task in live.tasks.values()} - {None} == live.gangs.keys()
        # In a dump, an owner without pods would stand for some.
        with monkeypatch.context() as patch:
            patch.setattr(
                "apportion.adapters.kubernetes.translation.cluster.stand_ins", lambda *_: []
            )
            dump = load(*present.values())
        assert (live.gangs, live.setting.nodes) == (dump.gangs, dump.nodes)
        assert live.tasks.keys() == dump.tasks.keys()
        for name, task in dump.tasks.items():
            assert asdict(live.tasks[name]) == asdict(replace(task, source=""))


@pytest.fixture
def early():
    """A cluster that has seen a Job's first pod but not the Job, and its clock."""
    live = LiveCluster(lambda: clock[0])
    clock = [0.0]
    put(live, node())
    put(live, member("p", "Job"))
    live.refresh()
    assert live.gangs == {"ml/Job/w": None}
    return live, clock


@pytest.mark.parametrize(("owner", "gangs"), [(job(2), {"ml/Job/w": 2}), (job(1), {})])
def test_a_pod_that_is_seen_before_its_owner_waits_for_it(early, owner, gangs):
    live, _ = early
    put(live, owner)
    live.refresh()
    assert (live.gangs, live.tasks["ml/p"].gang) == (gangs, next(iter(gangs), None))


def test_it_does_not_wait_for_ever_however_often_it_is_updated(early):
    live, clock = early
    clock[0] = OWNER_WAIT - 1
    put(live, member("p", "Job", {"updated": "yes"}))
    live.refresh()
    assert live.tasks["ml/p"].gang
    clock[0] = OWNER_WAIT
    assert (live.refresh(), live.tasks["ml/p"].gang, live.gangs) == ({"ml/p"}, None, {})


def test_a_warning_is_logged_once(caplog):
    live = LiveCluster()
    for name in "ab":
        put(live, member(name, annotations={"gpu-fraction": "0.5"}))
        live.refresh()
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "gpu-fraction has no effect here"
    ]
