"""Which changes of a reservation are told."""

import dataclasses

import pytest
from msgspec.structs import replace

from apportion.core.cycle import run_cycle
from apportion.service.reservation_changes import reservation_changes
from apportion.spec.model.events import Reserved
from support.build import NOW, cluster, node, pod, state


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ([({"obstacles": 0}, None)], []),
        ([(None, None)], []),
        ([(None, "its node is gone")], ["withdrawn"]),
        ([({"nodes": {"a/big": "other"}}, "stalled")], ["moved"]),
        ([({"holds": "nothing"}, "stalled")] * 2 + [({}, None)], ["paused", "resumed"]),
    ],
    ids=["progress", "started", "withdrawn", "moved", "paused"],
)
def test_only_news_is_told(steps, told):
    facts = cluster(node("n", 8), pod("a/small", 1, on="n"), pod("a/big", 8, age=7200))
    outcome = run_cycle(state(facts), None)
    (made,) = (event for event in outcome.events if isinstance(event, Reserved))
    later = [
        Reserved(
            at=NOW,
            job=made.job,
            reservation=None if fields is None else replace(made.reservation, **fields),
            cause=cause,
        )
        for fields, cause in steps
    ]
    changes = reservation_changes(dataclasses.replace(outcome, events=[made, *later]))
    assert [change for change, _ in changes] == ["made", *told]


def test_a_job_that_has_left_is_told_nothing():
    facts = cluster(node("n", 8), pod("a/small", 1, on="n"), pod("a/big", 8, age=7200))
    (made,) = (e for e in run_cycle(state(facts), None).events if isinstance(e, Reserved))
    left = cluster(node("n", 8), reservations={made.job: made.reservation})
    outcome = run_cycle(state(left), None)
    assert [event.reservation for event in outcome.events] == [None]
    assert list(reservation_changes(outcome)) == []
