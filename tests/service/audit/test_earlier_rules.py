"""A ledger that was begun under other rules than today's."""

import shutil

import pytest
from msgspec.structs import replace

from apportion.adapters.ledger import open_ledger, schema, vocabulary
from apportion.core.ledger.books import Books
from apportion.service.audit.replay import Auditor
from apportion.service.audit.usage import Window
from apportion.spec.errors import InputError
from apportion.spec.model import events as kinds
from apportion.spec.model.events import RULES_VERSION
from support.build import pod
from support.service.upgrade import OLD_EVENTS, OLD_LEDGER, check_that_serve_carries_on

NOW = 4_000_020_000


@pytest.fixture
def state(tmp_path):
    return shutil.copy(OLD_LEDGER, tmp_path)


def audit_with(state, *forged):
    with open_ledger(state) as ledger:
        assert ledger.append(ledger.take_over(), OLD_EVENTS, forged)
        return Auditor(ledger, Window()).run(0)


def placed(task, on="n1"):
    return kinds.Placed(at=NOW, task=task, node=on, after=(), until=None)


def leader(rules):
    return kinds.LeaderChanged(at=NOW, epoch=2, lease_seconds=86_400, rules=rules)


def test_serve_carries_on_from_it_with_todays_defaults(tmp_path, state):
    check_that_serve_carries_on(tmp_path, state)


@pytest.mark.parametrize(
    ("forged", "rule"),
    [
        (placed("d/over"), "limit_exceeded"),
        (placed("b/owner"), "node_full"),
        (placed("b/owner", "nowhere"), "unknown_node"),
        (placed("a/stubborn"), "lease_taken"),
        (kinds.Submitted(at=NOW, task=pod("d/smuggled", 2, on="n1")), "not_by_the_rules"),
        (kinds.LeaseExpired(at=NOW, task="a/stubborn"), "lease_cut_short"),
        (kinds.Finished(at=NOW, task="a/stubborn", fence=99, succeeded=True), "not_holder"),
        (kinds.TimedOut(at=NOW, task="b/owner", until=NOW), "impossible_event"),
        (kinds.LeaderChanged(at=NOW, epoch=0), "stale_epoch"),
    ],
)
def test_what_no_version_allows_is_still_caught(state, forged, rule):
    first = audit_with(state, forged).violations[0]
    assert (first.event, first.rule) == (OLD_EVENTS, rule)


def test_so_is_a_false_snapshot(state):
    with open_ledger(state) as ledger:
        forged = replace(Books(ledger.read()).snapshot(), attempts={})
        assert ledger.save_snapshot(ledger.take_over(), OLD_EVENTS, forged)
        assert [v.rule for v in Auditor(ledger, Window()).run(0).violations] == ["false_snapshot"]


@pytest.mark.parametrize(
    ("leaders", "rules"),
    [
        ([], []),
        ([RULES_VERSION], ["not_by_the_rules"]),
        ([RULES_VERSION, 1], ["wrong_rules", "not_by_the_rules"]),
        ([RULES_VERSION, RULES_VERSION + 1], ["wrong_rules", "not_by_the_rules"]),
    ],
)
def test_the_kernel_judges_all_that_follows_a_leader_of_todays_rules(state, leaders, rules):
    early = kinds.TimedOut(at=NOW, task="a/stubborn", until=NOW + 30)
    report = audit_with(state, *map(leader, leaders), early)
    assert [each.rule for each in report.violations] == rules


def test_a_ledger_of_later_rules_is_refused_though_it_has_no_new_field(state, monkeypatch):
    with monkeypatch.context() as later, open_ledger(state) as ledger:
        later.setattr(vocabulary, "RULES_VERSION", RULES_VERSION + 1)
        later.setattr(schema, "known_words", vocabulary.known_words.__wrapped__)
        later.setattr(schema, "_vocabulary", schema._vocabulary.__wrapped__)
        ledger.take_over()
    with pytest.raises(InputError, match=f"newer apportion.*rules={RULES_VERSION + 1}"):
        open_ledger(state)
