import pytest
from msgspec.structs import replace

from apportion.adapters.ledger import open_ledger
from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger import journal
from apportion.core.ledger.books import Books
from apportion.service.audit.replay import Auditor
from apportion.service.audit.usage import Window
from apportion.solver.search import propose
from apportion.spec.model import events as kinds
from apportion.spec.model.events import Decision, EvictionReason
from support.build import GPU, node, pod
from support.ledger import Story
from support.samples.histories import MORE_POLICIES, POLICIES, History
from support.samples.loan_story import loan_story

RULES = """
classes: {safe: {priority: 0, preemptible: false}}
tenants: {a: {limit: {GPU: 4}, max_pending: 2}, b: {}}
"""


@pytest.fixture
def auditor(tmp_path_factory):
    """Stores the events with sound checksums, as a forger could."""
    ledgers = []

    def make(events, *window, snapshot=None):
        ledgers.append(ledger := open_ledger(tmp_path_factory.mktemp("audit") / "ledger"))
        assert ledger.append(epoch := ledger.take_over(), 0, events)
        assert not snapshot or ledger.save_snapshot(epoch, len(events), snapshot)
        return Auditor(ledger, Window(*window), keep_jobs=True)

    yield make
    for ledger in ledgers:
        ledger.close()


@pytest.fixture
def story():
    """Of 8 GPUs, a holds 3 and b holds 4. The rest wait."""
    story = Story(RULES, lease=60)
    story.start("a/running", 3, priority=5)
    story.start("b/safe", 4, "safe", priority=None)
    story.submit("a/over", 2)
    story.submit("b/large", 4, priority=1)
    story.leader.change_node(0, node("spare", 2))
    return story.at(10)


def placed(task, on="n", after=()):
    return kinds.Placed(at=10, task=task, node=on, after=after, until=None)


def evicted(task, for_task, reason=EvictionReason.PRIORITY):
    return kinds.Evicted(at=10, task=task, node="n", for_task=for_task, reason=reason, until=40)


def submitted(name, **fields):
    return kinds.Submitted(at=10, task=replace(pod(name, **fields), created=10))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("policies", [POLICIES, MORE_POLICIES])
def test_an_honest_history_has_no_violation(policies, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SNAPSHOT_EVERY", 50)
    with open_ledger(tmp_path / "ledger") as ledger:
        History(ledger, seed, policies=policies).play(300)
        report, events = Auditor(ledger, Window()).run(0), ledger.read()
    assert (report.violations, report.events) == ([], len(events))
    assert len(report.evictions) == sum(isinstance(e, kinds.Evicted) for e in events) > 0


def test_nor_has_one_by_the_full_solver(auditor):
    history = History(MemoryStore(), 4, lambda state: propose(state, 60)).play(80)
    assert auditor(history.store.read()).run(0).violations == []


@pytest.mark.parametrize(
    ("forged", "rule"),
    [
        ([placed("a/over", "spare")], "limit_exceeded"),
        ([placed("b/large")], "node_full"),
        ([placed("b/large", "nowhere")], "unknown_node"),
        ([evicted("b/safe", "b/large"), placed("b/large", after=("b/safe",))], "victim_protected"),
        (
            [evicted("a/running", "b/large"), placed("b/large", after=("a/running",))],
            "victim_not_outranked",
        ),
        ([evicted("a/running", "b/large")], "not_by_the_rules"),
        ([evicted("a/running", "b/large", EvictionReason.STARVATION)], "not_by_the_rules"),
        ([kinds.TimedOut(at=10, task="a/running", until=40)], "not_by_the_rules"),
        (
            [kinds.Promised(at=10, job="b/large", lane="b", due=10, nodes={"b/large": "n"})],
            "not_by_the_rules",
        ),
        ([submitted("b/smuggled", gpus=8, on="n")], "not_by_the_rules"),
        ([submitted("a/second"), submitted("a/third")], "max_pending"),
        ([kinds.LeaseExpired(at=99, task="a/running")], "lease_cut_short"),
        ([kinds.LeaderChanged(at=10, epoch=0)], "stale_epoch"),
        ([placed("a/running", "spare")], "impossible_event"),
        ([placed("a/unheard-of")], "impossible_event"),
        ([kinds.Finished(at=10, task="a/running", fence=7, succeeded=True)], "impossible_event"),
    ],
)
def test_a_forgery_is_caught(story, auditor, forged, rule):
    honest = story.store.read()
    violations = auditor([*honest, *forged]).run(0).violations
    assert violations[-1].rule == rule
    assert violations[0].event >= len(honest)


def test_a_bind_before_its_victim_is_gone_is_caught(story, auditor):
    story.submit("b/urgent", 4, priority=9)
    honest = story.store.read()

    def rules(after):
        forged = [evicted("a/running", "b/urgent"), placed("b/urgent", after=after)]
        return [each.rule for each in auditor([*honest, *forged]).run(0).violations]

    assert (rules(("a/running",)), rules(())) == ([], ["not_by_the_rules"])


def test_no_decision_can_be_given_another_end_unnoticed(auditor):
    events = History(MemoryStore(), 0).play(100).store.read()
    timed = [n for n, e in enumerate(events) if isinstance(e, Decision) and getattr(e, "until", 0)]
    assert len({type(events[n]) for n in timed}) > 1
    for n in timed[::3]:
        forged = [*events[:n], replace(events[n], until=events[n].until + 1), *events[n + 1 :]]
        assert auditor(forged).run(0).violations[0].event <= n


def test_a_snapshot_that_is_not_the_fold_is_caught(story, auditor):
    events = story.store.read()
    true = Books(events).snapshot()
    assert auditor(events, snapshot=true).run(0).violations == []
    forged = replace(true, records={"token": {"intruder": b"admin"}})
    assert [v.rule for v in auditor(events, snapshot=forged).run(0).violations] == [
        "false_snapshot"
    ]


def test_it_says_who_used_which_priority_who_borrowed_and_who_was_evicted(auditor):
    report = auditor(loan_story()).run(0)
    assert report.violations == []
    assert [
        (t.tenant, t.submitted, t.started, t.evicted, t.loans, t.used[GPU], t.borrowed.get(GPU))
        for t in report.tenants
    ] == [
        ("a", 2, 2, 1, 2, 8 * (3630 + 3000), 8 * (3630 + 3000)),
        ("b", 1, 2, 0, 0, 4 * 1800, None),
    ]
    assert [(p.tenant, p.class_name, p.priority, p.victims) for p in report.priorities] == [
        ("b", "urgent", 7, 1),
        ("a", "batch", 1, 0),
    ]
    (eviction,) = report.evictions
    assert (eviction.task, eviction.reason, eviction.for_tenant) == ("a/train", "reclaim", "b")
    assert (eviction.at, eviction.lost_seconds) == ("1970-01-01T01:00:00Z", 600)


def test_windows_divide_the_use_without_loss(auditor):
    events = History(MemoryStore(), 1).play(200).store.read()
    middle = (events[0].at + events[-1].at) // 2
    whole, *halves = (auditor(events, *w).run(0) for w in ((), (None, middle), (middle, None)))

    def figures(report):
        used = sum(t.used.get(GPU, 0) for t in report.tenants)
        borrowed = sum(t.borrowed.get(GPU, 0) for t in report.tenants)
        return used, borrowed, sum(t.started for t in report.tenants), len(report.evictions)

    assert all(figures(whole)) and all(figures(half)[0] for half in halves)
    assert figures(whole) == tuple(map(sum, zip(*map(figures, halves), strict=True)))


def test_a_running_task_counts_to_the_end_of_the_window_but_not_into_the_future(story, auditor):
    events = story.store.read()
    assert auditor(events, None, 100).run(500).tenants[0].used[GPU] == 3 * 100
    assert auditor(events, None, 100).run(50).tenants[0].used[GPU] == 3 * 50


def test_a_workload_has_each_jobs_real_work(auditor):
    (audit := auditor(loan_story())).run(0)
    workload = audit.workload()
    assert [(j.name, j.tenant, j.submit, j.duration, j.tasks) for j in workload.jobs] == [
        ("a/train", "a", 0, 3000 + 3000, 1),
        ("b/pair", "b", 3600, 1800, 2),
    ]
    assert workload.notes == ("1 job left out for never having started",)
