"""The shadow, fed changes in orders that a real cluster gives only by chance."""

import random
import threading
from types import SimpleNamespace

import msgspec
import pytest

from apportion.adapters.kubeapi.resources import NODES, PODS
from apportion.service.kube import informer
from apportion.service.kube.policies import Policies, Source
from apportion.service.kube.shadow.buffer import ChangeBuffer
from apportion.service.kube.shadow.replayer import MOST_LAG, Replayer
from apportion.service.kube.shadow.text import summary
from apportion.service.metrics import MOST_TENANTS, OTHER, Metrics
from apportion.spec.output.units import show_time
from support.kube.cluster import GPU, node, pod
from support.kube.scheduler import GANG, budget, gang

FIRM = "classes: {firm: {preemptible: false}}"
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def raw(body):
    return msgspec.Raw(msgspec.json.encode(body))


class Stage:
    """A cluster whose watches and clock are the test's. Nothing is replayed until `look`."""

    def __init__(self, monkeypatch):
        self.now, self.pods, self.watches = 1_800_000_000.0, {}, {}
        monkeypatch.setattr(informer, "Watcher", self._watcher)

    def _watcher(self, client, path, sink, locate):
        (synced := threading.Event()).set()
        watch = SimpleNamespace(path=path, sink=sink, synced=synced, error=None, start=lambda: None)
        return self.watches.setdefault(path, watch)

    def start(self, nodes, policy=""):
        self.metrics, self.buffer = Metrics(), ChangeBuffer(lambda: None, lambda: self.now)
        source = Source("policy", lambda: f"version: 1\n{policy.replace('GPU', GPU)}")
        policies = Policies(source, self.metrics, lambda: None)
        seen = informer.Informer(None, None, lambda: None, self.buffer.relay)
        self._replayer = Replayer(self.buffer, seen, policies, self.metrics, 2)
        self.watches[NODES.path].sink.replace([raw(node(f"n{n + 1}")) for n in range(nodes)])
        self.relist()
        self.look()

    def relist(self):
        self.watches[PODS.path].sink.replace([raw(each) for each in self.pods.values()])

    def look(self, after=0):
        self.now += after
        self._replayer.turn()
        while self.buffer.entries:
            self._replayer.turn()
        assert b"apportion_failures_total{" not in self.metrics.render()
        return self._replayer.report

    def make(self, name, gpus, **spec):
        """Unseen, until it is told or listed."""
        self.pods[name] = body = pod(name, gpus=gpus, **{"priority": 0, **spec})
        now = show_time(int(self.now))
        body["metadata"] |= {"uid": f"{name}-{self.now}", "creationTimestamp": now}
        body["status"] = {"startTime": now} if "nodeName" in spec else {}

    def tell(self, name, type="MODIFIED", **parts):
        self.now += 0.001
        body = self.pods[name]
        for part, fields in parts.items():
            body[part] |= fields
        body["metadata"]["resourceVersion"] = str(self.now)
        self.watches[PODS.path].sink.change(type, raw(body))

    def add(self, name, gpus, **spec):
        self.make(name, gpus, **spec)
        self.tell(name, "ADDED")

    def bind(self, name, to):
        self.tell(name, spec={"nodeName": to})

    def nominate(self, name, to):
        self.tell(name, status={"nominatedNodeName": to})

    def terminate(self, name):
        self.tell(name, metadata={"deletionTimestamp": show_time(int(self.now) + 30)})

    def preempt(self, *names):
        for name in names:
            self.tell(name, status={"conditions": [PREEMPTED]})
            self.terminate(name)

    def delete(self, *names):
        for name in names:
            self.tell(name, "DELETED")
            del self.pods[name]


@pytest.fixture
def stage(monkeypatch):
    return Stage(monkeypatch)


def counts(tallies):
    return {result: tally.pods for result, tally in tallies.items() if tally.pods}


@pytest.mark.parametrize("nominated_first", [True, False])
def test_victims_are_matched_whether_they_or_the_nomination_come_first(stage, nominated_first):
    stage.make("large", 4, nodeName="n1")
    stage.make("one", 2, nodeName="n1")
    stage.make("two", 2, nodeName="n1")
    stage.start(1)
    stage.look(after=100)
    stage.add("urgent", 4, priority=9)
    moves = [lambda: stage.preempt("one", "two"), lambda: stage.nominate("urgent", "n1")]
    for move in moves[:: -1 if nominated_first else 1]:
        move()
    stage.look(after=20)
    stage.delete("one", "two")
    stage.bind("urgent", "n1")
    report = stage.look()
    both = report.total.settled["both"]
    assert (both.cluster.victims, both.apportion.victims, report.cluster_victims) == (2, 1, 2)
    assert both.cluster.lost_gpu_seconds == both.apportion.lost_gpu_seconds == 400
    assert both.cluster.wait_seconds < 1, "the victims' grace counts on neither side"


@pytest.mark.parametrize(("cost", "victims"), [("", 1), ("victim_cost: work", 4)])
def test_the_policy_decides_between_fewer_victims_and_less_lost_work(stage, cost, victims):
    stage.make("large", 4, nodeName="n1")
    stage.now += 900
    for n in range(4):
        stage.make(f"small-{n}", 1, nodeName="n1")
    stage.start(1, cost)
    stage.add("urgent", 4, priority=9)
    assert stage.look().total.waiting["apportion_only"].apportion.victims == victims


def test_it_reports_it_too_when_apportion_would_evict_more(stage):
    # The cluster evicts a pod that the policy protects.
    stage.make("large", 4, nodeName="n1", priorityClassName="firm")
    stage.make("one", 2, nodeName="n1")
    stage.make("two", 2, nodeName="n1")
    stage.start(1, FIRM)
    stage.add("urgent", 4, priority=9)
    stage.preempt("large")
    stage.nominate("urgent", "n1")
    (urgent,) = stage.look().differences
    assert (len(urgent.cluster.victims), len(urgent.apportion.victims)) == (1, 2)


def test_room_from_the_clusters_victims_is_not_apportions(stage):
    stage.make("kept", 8, nodeName="n1", priorityClassName="firm")
    stage.start(1, FIRM)
    stage.add("urgent", 8, priority=9)
    stage.preempt("kept")
    stage.look()  # It has room now, and nothing yet says for whom `kept` goes.
    stage.delete("kept")
    stage.look()
    stage.bind("urgent", "n1")
    (urgent,) = stage.look().differences
    assert (urgent.result, urgent.reason) == ("cluster_only", "protected")
    assert urgent.cluster.victims == ("default/kept",)


def test_apportion_is_not_shown_pods_that_came_after_the_bind(stage):
    stage.start(1)
    stage.add("early", 8)
    stage.bind("early", "n1")
    stage.add("late", 8, priority=9, preemptionPolicy="Never")
    total = stage.look().total
    assert (counts(total.settled), counts(total.waiting)) == ({"both": 1}, {"neither": 1})


def test_room_is_not_given_twice(stage):
    stage.make("victim", 8, nodeName="n1")
    stage.start(1)
    stage.add("first", 8, priority=5)
    stage.look()
    stage.add("second", 8, priority=9)
    waiting = stage.look().total.waiting
    assert counts(waiting) == {"apportion_only": 1, "neither": 1}
    assert waiting["apportion_only"].apportion.victims == 1


def test_a_wait_for_a_pod_that_is_leaving_counts_on_both_sides(stage):
    stage.make("leaving", 8, nodeName="n1")
    stage.start(1)
    stage.terminate("leaving")
    stage.add("next", 8)
    stage.look()
    report = stage.look(after=25)
    assert (report.differences, report.idle_gpus.apportion) == ((), 8)
    stage.delete("leaving")
    stage.bind("next", "n1")
    both = stage.look().total.settled["both"]
    assert both.apportion.wait_seconds == pytest.approx(25, abs=0.1)


def test_a_pod_whose_awaited_room_falls_through_gets_its_new_reason(stage):
    stage.make("leaving", 8, nodeName="n1")
    stage.start(1)
    stage.terminate("leaving")
    stage.add("next", 8)
    assert stage.look().total.waiting["neither"].reasons == {"capacity": 1}
    cordoned = node("n1") | {"spec": {"unschedulable": True}}
    stage.watches[NODES.path].sink.change("MODIFIED", raw(cordoned))
    assert stage.look().total.waiting["neither"].reasons == {"constraint": 1}
    stage.delete("leaving")
    stage.bind("next", "n1")
    (late,) = stage.look().differences
    assert (late.result, late.reason) == ("cluster_only", "constraint")


def test_a_gated_pod_waits_for_neither(stage):
    stage.start(1)
    stage.add("gated", 1, schedulingGates=[{"name": "queue"}])
    assert counts(stage.look(after=20).total.waiting) == {}
    stage.tell("gated", spec={"schedulingGates": []})
    stage.bind("gated", "n1")
    both = stage.look().total.settled["both"]
    assert (both.pods, both.cluster.wait_seconds < 1) == (1, True)


def test_idle_gpus_are_added_up_only_while_it_can_see(stage):
    stage.start(2)
    stage.add("stuck", 6)
    stage.look()
    assert stage.look(after=100).idle_gpu_seconds.cluster == 1600
    stage.watches[PODS.path].error = OSError("down")
    stage.look()
    report = stage.look(after=500)
    assert (report.idle_gpu_seconds.cluster, report.idle_gpu_seconds.apportion) == (1600, 1000)


def test_far_behind_it_lets_pods_pass_and_says_so(stage):
    stage.start(1)
    stage.add("old", 1)
    stage.bind("old", "n1")
    stage.now += MOST_LAG + 1
    stage.add("new", 1)
    stage.bind("new", "n1")
    report = stage.look()
    assert (counts(report.total.settled), report.unjudged) == ({"both": 1}, 1)


def test_what_happens_in_a_gap_of_the_watch_is_not_judged(stage):
    stage.make("running", 1, nodeName="n1")
    stage.start(1)
    for name in ("bound", "deleted", "waits"):
        stage.add(name, 1)
    stage.look()
    stage.pods["bound"]["spec"]["nodeName"] = "n1"
    del stage.pods["deleted"]
    stage.make("unseen", 1, nodeName="n1")
    stage.relist()
    report = stage.look()
    assert (counts(report.total.settled), report.unjudged) == ({}, 3)
    assert counts(report.total.waiting) == {"apportion_only": 1}


def test_a_bind_to_a_node_that_it_has_not_heard_of_is_not_judged(stage):
    stage.start(0)
    stage.add("quick", 1)
    stage.bind("quick", "new")
    report = stage.look()
    assert (counts(report.total.settled), report.unjudged) == ({}, 1)


def test_a_budget_is_not_spent_twice(stage):
    for n in (1, 2):
        stage.make(f"web-{n}", 8, nodeName=f"n{n}", labels={"app": "web"})
    stage.start(2)
    stage.watches["/apis/policy/v1/poddisruptionbudgets"].sink.replace(
        [raw(budget("web", minAvailable=1))]
    )
    for name in ("first", "second"):
        stage.add(name, 8, priority=9)
        waiting = stage.look().total.waiting
    assert waiting["neither"].reasons == {"disruption_budget": 1}


def test_a_preemption_under_way_at_the_start_is_not_judged(stage):
    stage.make("urgent", 8, priority=9)
    stage.pods["urgent"]["status"]["nominatedNodeName"] = "n1"
    stage.start(1)
    stage.bind("urgent", "n1")
    report = stage.look()
    assert (counts(report.total.settled), report.unjudged) == ({}, 1)


def test_a_pod_made_again_under_its_name_is_a_new_case(stage):
    stage.start(1)
    for _ in range(2):
        stage.add("again", 9)
        stage.delete("again")
    assert stage.look().total.settled["neither"].reasons == {"shape": 2}


def test_a_victim_for_no_pod_is_still_counted(stage):
    stage.make("victim", 8, nodeName="n1")
    stage.start(1)
    stage.preempt("victim")
    assert "also evicted 1 pod, for no pod that was judged" in summary(stage.look())


def test_a_max_runtime_is_reported_once(stage):
    stage.make("long", 1, nodeName="n1", priorityClassName="brief")
    stage.start(1, "classes:\n  brief: {priority: 0, max_runtime: 1m}\n")
    assert stage.look(after=30).overdue == 0
    assert stage.look(after=40).overdue == 1
    stage.add("other", 1)
    assert stage.look(after=5).overdue == 1


def test_a_promise_is_remembered_until_it_evicts(stage):
    policy = "aging: 1m\nclasses:\n  kind: {priority: 0, yields: true, term: 2m}\n"
    stage.make("yielding", 8, nodeName="n1", priorityClassName="kind")
    stage.start(1, policy)
    stage.add("patient", 8)
    results = [counts(stage.look(after=10).total.waiting) for _ in range(30)]
    assert (results[5], results[-1]) == ({"neither": 1}, {"apportion_only": 1})
    assert stage.look().differences[0].apportion.victims == ("default/yielding",)


def test_tenants_beyond_the_limit_share_a_name(stage):
    stage.start(1)
    for n in range(MOST_TENANTS + 5):
        stage.add(f"p{n}", 9, namespace=f"team-{n}")
    report = stage.look()
    assert len(report.tenants) == MOST_TENANTS + 1
    assert counts(report.tenants[OTHER].waiting) == {"neither": 5}


BUSY_POLICY = """
aging: 1m
half_life: 10m
tenants:
  a: {guarantee: {GPU: 8}}
  b: {guarantee: {GPU: 4}, limit: {GPU: 10}}
classes:
  kind: {priority: 0, yields: true, term: 2m}
  brief: {priority: 5, max_runtime: 3m}
  top: {priority: 9}
"""


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_whatever_the_cluster_does_every_pod_is_counted_once(stage, seed):
    chance, arrivals = random.Random(seed), 0
    stage.start(2, BUSY_POLICY)
    groups = stage.watches["/apis/scheduling.x-k8s.io/v1alpha1/podgroups"]
    groups.sink.replace([raw(gang("train", 2)[0])])
    for step in range(80):
        waiting = [name for name, body in stage.pods.items() if "nodeName" not in body["spec"]]
        running = [name for name in stage.pods if name not in waiting]
        move, to = chance.randrange(8), chance.choice(["n1", "n2"])
        if move < 3:
            kind, priority = chance.choice([("kind", 0), ("brief", 5), ("top", 9)])
            namespace = chance.choice(["a", "b", "default"])
            terms = {"priorityClassName": kind, "priority": priority, "namespace": namespace}
            labels = {GANG: "train"} if namespace == "default" else {}
            stage.add(f"p{step}", chance.choice([1, 4, 8]), labels=labels, **terms)
            arrivals += 1
        elif move < 6 and waiting:
            (stage.nominate if move == 5 else stage.bind)(chance.choice(waiting), to)
        elif move == 6 and running:
            stage.preempt(chance.choice(running))
        elif stage.pods:
            stage.delete(chance.choice(list(stage.pods)))
        if chance.random() < 0.5:
            stage.look()
            stage.look(after=chance.choice([1, 40]))
    report = stage.look()
    tallies = [*report.total.settled.values(), *report.total.waiting.values()]
    assert (sum(each.pods for each in tallies), report.unjudged) == (arrivals, 0)
    assert sum(each.cluster.victims for each in tallies) <= report.cluster_victims
    assert all(each.apportion.node or each.reason for each in report.differences)
