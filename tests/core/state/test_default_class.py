"""A tenant's `default_class`, wherever a task's class is read."""

import pytest

from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.core.state.observed.memory import Memory
from apportion.core.state.observed.tracker import Tracker
from apportion.sim.engine import run
from apportion.sim.scenarios.scenario import Scenario
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import PriorityClass
from apportion.spec.model.events import Evicted, EvictionReason
from apportion.spec.model.observations import TaskSeen
from apportion.spec.model.workload import Submission, Workload
from support.build import GPU, NOW, cluster, node, placed, plan, pod, policy, reasons, state

CLASSES = {"usual": PriorityClass(5), "calm": PriorityClass(70, preempts=False)}
INHERITED = "tenants: {org: {default_class: calm}, a: {parent: org}}"


@pytest.mark.parametrize(
    ("written", "default", "expected"),
    [
        ({"priority": None}, "", ("calm", 70, False)),
        ({"priority": None}, "usual", ("calm", 70, False)),
        # The next two are as admission leaves a pod that names no class.
        ({"priority": 0, "preempts": True}, "", ("calm", 70, False)),
        ({"class_name": "usual", "priority": 5, "preempts": True}, "usual", ("calm", 70, False)),
        ({"class_name": "usual", "priority": 5}, "", ("usual", 5, True)),
        ({"priority": 9}, "", ("", 9, True)),
    ],
)
def test_a_task_that_names_no_class_has_all_the_terms_of_the_default(written, default, expected):
    facts = cluster(
        pod("a/p", **written), pod("b/p", **written), classes=CLASSES, default_class=default
    )
    works = state(facts, INHERITED).works
    assert (works["a/p"].class_name, works["a/p"].priority, works["a/p"].preempts) == expected
    assert works["b/p"].class_name != "calm"


def test_it_meets_the_tenants_classes_and_class_limits():
    facts = cluster(node("n", 8), pod("a/p", 2, age=1), pod("a/q", 2), classes=CLASSES)
    terms = "default_class: calm, classes: [calm], class_limits: {calm: {GPU: 2}}"
    result = plan(facts, f"tenants: {{a: {{{terms}}}}}")
    assert (placed(result), reasons(result)) == ({"a/p": "n"}, {"a/q": "quota"})


def test_an_unknown_default_is_a_warning_and_stops_nothing():
    facts = cluster(node("n"), pod("a/p", priority=None), classes=CLASSES)
    result = plan(facts, "tenants: {a: {default_class: clam}}")
    assert placed(result) == {"a/p": "n"}
    assert any("of a, clam, is neither" in w and "mean calm?" in w for w in result.warnings)


@pytest.mark.parametrize(
    ("org", "own", "field"),
    [
        ("classes: [x]", "default_class: y", "tenants.a.default_class"),
        ("default_class: y", "classes: [x]", "tenants.a.classes"),
    ],
)
def test_a_default_that_the_tenant_may_not_use_is_refused(org, own, field):
    with pytest.raises(InputError, match="lack y, which is the default") as refusal:
        policy(f"tenants: {{org: {{{org}}}, a: {{parent: org, {own}}}}}")
    assert refusal.value.field == field


def leading(text):
    leader = Leader(MemoryStore(), NOW, 10_000)
    leader.change_policy(NOW, policy(text))
    return leader


def test_it_takes_the_places_that_are_reserved_for_its_class():
    classes = "classes: {c: {priority: 1, reserved_pending: 2}}\n"
    leader = leading(classes + "tenants: {a: {default_class: c, max_pending: 1}}")
    leader.submit(NOW, [pod("a/named", class_name="c")])
    leader.submit(NOW, [pod("a/first")])
    with pytest.raises(RefusedError):
        leader.submit(NOW, [pod("a/second")])


def test_a_versioned_job_keeps_its_terms_and_counts_where_the_gate_counts_it():
    text = "versioned: true\nclasses: {C: {priority: N}}\ntenants: {a: {default_class: C}}"
    leader = leading(text.replace("C", "old").replace("N", "1"))
    leader.submit(NOW, [pod("a/p")])
    later = policy(text.replace("C", "new").replace("N", "2"))
    leader.change_policy(NOW, later)
    work = leader.books.state.works["a/p"]
    assert (work.class_name, work.priority) == ("new", 1)


def test_an_evicted_pod_has_the_cooldown_of_the_default():
    text = "classes: {c: {priority: 1, cooldown: 60}}\ntenants: {a: {default_class: c}}"
    tracker = Tracker(cluster(node("n")), policy(text))
    tracker.restore(Memory(), policy(text), NOW)
    tracker.apply(TaskSeen(at=NOW, task=pod("a/p", on="n"), uid="1"))
    reason = EvictionReason.PRIORITY
    tracker.apply(
        Evicted(at=NOW, task="a/p", node="n", for_task="b/p", reason=reason, until=NOW + 30)
    )
    assert list(tracker.remembered().cooldowns) == ["1"]


def test_the_simulator_runs_and_reports_a_job_at_the_default():
    text = "classes: {c: {priority: 1, max_runtime: 100}}\ntenants: {a: {default_class: c}}"
    job = Submission(name="j", tenant="a", submit=0, duration=9000, request={GPU: 1})
    scenario = Scenario(
        cluster=cluster(node("n", 1)), policy=policy(text), workload=Workload(jobs=(job,))
    )
    (record,) = run(scenario).jobs
    assert record.submission.class_name == "c"
    assert record.attempts[0].end < 200
