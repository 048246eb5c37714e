"""The counters of what tenants have used, borrowed and lost."""

import random
import re
from collections import Counter

import pytest
from msgspec.structs import replace

from apportion.core.state.fold import fold
from apportion.service.audit.usage import Meter, Window
from apportion.service.metrics import MOST_CLASSES, MOST_RESOURCES, MOST_TENANTS, OTHER
from apportion.spec.model.amounts import ATTACHABLE
from apportion.spec.model.cluster import Deletion, Node, PriorityClass
from apportion.spec.model.events import Released, Submitted
from support.build import GPU, NOW, cluster, node, pod
from support.service.desk import Desk
from support.service.server import Puppet
from support.waiting import until


def gpu_seconds(desk, kind):
    """By tenant, without zeroes."""
    sums = Counter()
    for (_, resource, tenant), value in desk.samples(f"{kind}_resource_seconds_total").items():
        sums[tenant] += value * (resource == GPU)
    return dict(+sums)


def after(desk, seconds, *events):
    desk.now += seconds
    desk.cluster = desk.cluster and fold(desk.cluster, events, desk.policy)
    desk.loop.turn()


def end(desk, task):
    return Released(at=desk.now, task=task)


def change(desk, name, **fields):
    tasks = desk.cluster.tasks
    desk.cluster = replace(desk.cluster, tasks={**tasks, name: replace(tasks[name], **fields)})


def test_an_idle_stretch_counts_though_no_cycle_runs():
    desk = Desk(cluster(node("n", 4), pod("a/x", 3, cpus=2, on="n", age=500)))
    for seconds in (0, 10, 10, 3):
        after(desk, seconds)
    assert desk.cycles == 1
    assert desk.samples("used_resource_seconds_total") == {("", GPU, "a"): 69, ("", "cpu", "a"): 46}
    assert desk.samples("lost_resource_seconds_total") == {("", GPU, "a"): 0, ("", "cpu", "a"): 0}


def test_a_task_that_is_gone_by_the_next_look_counts():
    desk = Desk(cluster(node("n", 4), pod("a/x", 4)), "tenants: {a: {}, b: {guarantee: {GPU: 4}}}")
    after(desk, 0)
    after(desk, 2, end(desk, "a/x"))
    after(desk, 100)
    assert gpu_seconds(desk, "used") == gpu_seconds(desk, "borrowed") == {"a": 8}


def test_a_replica_counts_only_while_it_leads():
    facts = cluster(node("n", 1), pod("a/x", 1, on="n"))
    desk = Desk(None)
    for shown, seconds in ((None, 0), (facts, 100), (facts, 7), (None, 1000), (facts, 1000)):
        desk.cluster = shown
        after(desk, seconds)
    after(desk, 5)
    assert gpu_seconds(desk, "used") == {"a": 12}


@pytest.mark.parametrize(
    ("sequel", "lost"),
    [
        ({"terminating": True}, {}),
        ({"terminating": False}, {}),
        ({"deletion": Deletion(NOW, NOW + 30)}, {"a": 80}),
        ({"started": NOW + 1, "terminating": False}, {"a": 80}),
    ],
    ids=["unanswered", "refused", "deleted", "made anew"],
)
def test_unsaved_work_is_lost_once_the_eviction_has_happened(sequel, lost):
    victim = pod("a/old", 2, on="n", age=100, class_name="low")
    facts = cluster(node("n", 2), victim, pod("a/x", 1, priority=9))
    desk = Desk(facts, "classes: {low: {checkpoint: 1m}}")
    after(desk, 0)
    assert desk.cluster.tasks["a/old"].terminating
    change(desk, "a/old", **sequel)
    change(desk, "a/x", priority=0, nominated=None)
    after(desk, 1)
    after(desk, 1)
    assert gpu_seconds(desk, "lost") == lost
    if sequel == {"terminating": False}:
        after(desk, 1, end(desk, "a/old"))
        assert gpu_seconds(desk, "lost") == {}


def test_made_up_names_neither_grow_the_series_nor_crowd_out_real_ones():
    def odd(n):
        task = pod(f"t{n}/x", on="n", class_name=f"c{n}")
        return replace(task, request={f"example.com/r{n}": 1})

    facts = cluster(node("n", 8), *map(odd, range(400)), classes={"high": PriorityClass(1)})
    desk = Desk(facts, "tenants: {lab: {}}")
    after(desk, 0)
    after(desk, 0, Submitted(at=NOW, task=pod("lab/x", 8, class_name="high"), min_member=None))
    after(desk, 10)
    used = desk.samples("used_resource_seconds_total")
    assert used.pop(("high", GPU, "lab")) == 80
    assert used.pop(("high", "cpu", "lab")) == 10
    assert sum(used.values()) == 4000
    for values, most in zip(
        zip(*used, strict=True), (MOST_CLASSES, MOST_RESOURCES, MOST_TENANTS), strict=True
    ):
        assert len(set(values) - {OTHER}) == most


def test_a_count_of_volumes_is_in_no_metric():
    volumes = {f"{ATTACHABLE}csi-disk": 1, "cpu": 1000}
    desk = Desk(cluster(Node("n", volumes), replace(pod("a/x", on="n"), request=volumes)))
    after(desk, 0)
    assert desk.samples("capacity") == {("cpu",): 1}
    assert ATTACHABLE not in desk.metrics.render().decode()


class Audited(Desk):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.meter, self.lost = Meter(Window()), Counter()

    def apply(self, outcome):
        works = outcome.before.works
        for event in outcome.events:
            self.meter.see(event, works)
        while self.meter.evictions:
            each = self.meter.evictions.pop()
            self.lost[each.tenant] += each.lost_seconds * works[each.task].request[GPU]
        return super().apply(outcome)


@pytest.mark.parametrize("seed", range(4))
def test_the_counters_agree_with_the_audit(seed):
    chance = random.Random(seed)
    terms = "tenants: {a: {guarantee: {GPU: 4}}, b: {guarantee: {GPU: 3}}, c: {}}"
    desk = Audited(cluster(node("n", 8)), terms)
    for step in range(60):
        desk.now += chance.choice([0, 1, 7, 300])
        tasks = desk.cluster.tasks.values()
        events = [
            end(desk, task.name)
            for task in tasks
            if task.node and (task.terminating or chance.random() < 0.15)
        ]
        for event in events:
            desk.meter.see(event, {})
        if step < 55 and len(tasks) < 8:
            name, gpus = f"{chance.choice('abc')}/p{step}", chance.randint(1, 3)
            task = pod(name, gpus, priority=chance.randrange(3), age=NOW - desk.now)
            events.append(Submitted(at=desk.now, task=task, min_member=None))
        after(desk, 0, *events)
    desk.meter.finish(desk.now)
    victims = [task.name for task in desk.cluster.tasks.values() if task.terminating]
    for name in victims:
        change(desk, name, deletion=Deletion(desk.now, desk.now))
    desk.metrics.chargeback.observe(desk.observe(desk.now))
    for kind in ("used", "borrowed"):
        audited = {t.tenant: n for t in desk.meter.tenants() if (n := getattr(t, kind).get(GPU))}
        assert gpu_seconds(desk, kind) == audited != {}
    assert gpu_seconds(desk, "lost") == dict(+desk.lost) != {}


def test_a_server_counts_use_loans_and_losses(serve):
    def seconds(kind):
        sample = rf'apportion_{kind}_resource_seconds_total{{\S*"cpu",tenant="lab"}} (\S+)'
        return sum(map(float, re.findall(sample, server.ok("GET", "/metrics"))))

    server = serve(policy="version: 1\ntick: 1s\ntenants: {lab: {}, web: {guarantee: {cpu: 1}}}")
    agent = Puppet(server, cpus=1)
    server.submit("long")
    agent.take("lab/long")
    until(lambda: seconds("used") >= 2, "two seconds of use")
    assert seconds("lost") == 0
    server.submit("fix", "web")
    agent.await_stop("lab/long")
    agent.end("lab/long", "stopped")
    agent.take("web/fix")
    assert 2 <= seconds("lost") <= seconds("borrowed") == seconds("used")
