"""Proposers written from the public names alone: sound ones pass, and broken ones are caught."""

import pytest
from hypothesis import given

from apportion.api import testing
from apportion.api.testing import Start
from support.build import GPU, cluster, node, policy
from support.examples import repeatable
from support.samples.stories import story_of

NODES = cluster(node("a", 8), node("b", 8))
RANKS = "classes: {low: {priority: 0, min_runtime: 10m}, high: {priority: 9}}\n"
PINNED = "classes: {low: {priority: -1, preemptible: false}}"
PROMISES = "aging: 5m\nclasses: {x: {priority: 0, max_runtime: 1h}}\n"


def first_fit(view):
    """It heeds the nodes' room, and nothing else."""
    free = {name: dict(each.free) for name, each in view.nodes.items()}
    for job in view.waiting:
        trial, nodes = {name: dict(room) for name, room in free.items()}, []
        for request in job.requests:
            for name, room in trial.items():
                if all(room[key] >= amount for key, amount in request.items()):
                    room.update({key: room[key] - amount for key, amount in request.items()})
                    nodes.append(name)
                    break
        if len(nodes) == len(job.requests):
            free = trial
            yield Start(job.name, nodes)


def evicting(view):
    """A whole node for the first job that outranks all that runs there."""
    for job in view.waiting:
        for name, host in view.nodes.items():
            there = [other for other in view.running if name in other.nodes]
            outranks = len(there) == 1 and there[0].priority < job.priority
            if outranks and len(job.requests) == 1 and job.requests[0][GPU] > host.free[GPU]:
                return [Start(job.name, [name], [there[0].name])]
    return first_fit(view)


def asking(proposer):
    def careful(view):
        starts = []
        for start in proposer(view):
            if view.refusal([*starts, start]) is None:
                starts.append(start)
        return starts

    return careful


def test_room_is_all_that_a_proposer_needs_to_heed_where_no_job_ages():
    testing.Check(runs=10).proposer(first_fit, policy("aging: never"), NODES, outages=True)


def test_the_view_says_which_nodes_drain_and_the_kernel_starts_the_job_there():
    started, reserved = set(), {}

    def small_only(view):
        small = {job.name for job in view.waiting if len(job.requests) == 1}
        return [start for start in asking(first_fit)(view) if start.job in small]

    def note(view):
        reserved.update({job.name: job.reserved for job in view.waiting if job.reserved})
        started.update(job.name for job in view.running if len(job.nodes) > 1)
        gangs = (job for job in view.running if len(job.nodes) > 1)
        assert all(job.name in reserved or job.since >= 3600 for job in gangs)

    testing.Check(runs=15).proposer(small_only, policy(), NODES, note)
    assert started
    assert any(len(nodes) > 1 for nodes in reserved.values())


def test_a_proposer_that_asks_the_kernel_passes_and_its_victims_go():
    reasons, promised = set(), []

    def note(view):
        reasons.update(eviction.reason for eviction in view.evictions)
        promised.extend(job for job in view.waiting if job.start_by)

    text = "aging: 5m\n" + RANKS.replace("9", "9, max_runtime: 1h")
    testing.Check(runs=30).proposer(asking(evicting), policy(text), NODES, note)
    assert reasons == {"priority"}
    assert promised


def forgetful(view):
    return [Start(job.name, ["a"] * len(job.requests)) for job in view.waiting]


def one_member(view):
    return [Start(start.job, start.nodes[:1]) for start in first_fit(view)]


def wasteful(view):
    lower = [job.name for job in view.running if job.priority < view.waiting[0].priority]
    return [Start(s.job, s.nodes, lower) for s in first_fit(view) if s.job == view.waiting[0].name]


BROKEN = {
    "overfills a node": (forgetful, "", "NODE_FULL"),
    "starts part of a gang": (one_member, "", "each task needs a node"),
    "ignores a limit": (first_fit, "tenants: {a: {limit: {GPU: 8}}}", "LIMIT_EXCEEDED"),
    "ignores a promise": (first_fit, PROMISES, "ROOM_PROMISED"),
    "ignores a reservation": (first_fit, "", "reserved for another job (ROOM_PROMISED"),
    "evicts protected work": (evicting, PINNED, "VICTIM_PROTECTED"),
    "evicts for nothing": (wasteful, "classes: {high: {priority: 9}}", "VICTIM_NOT_NEEDED"),
    "invents a job": (lambda view: [Start("x", ["a"])], "", "x: there is no such job"),
    "crashes": (lambda view: 1 / 0, "", "The proposer raises ZeroDivisionError"),
    "returns pairs": (lambda view: [("x", "a")], "", "made of Start, not tuple"),
    "names one node": (lambda view: [Start("x", "a")], "", "lists of names"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_proposer_is_caught_in_a_short_story(fault):
    proposer, text, words = BROKEN[fault]
    story = story_of(testing.Check(runs=300).proposer, proposer, policy(text), NODES)
    assert words in story[-1]
    assert len(story) <= 12


def test_a_proposer_that_proposes_nothing_is_no_pass():
    with pytest.raises(AssertionError, match="never proposed a start"):
        testing.Check(runs=2).proposer(lambda view: [], policy(), NODES)


@repeatable(15)
@given(testing.views(policy(), NODES))
def test_views_can_be_given_to_a_proposer_and_changing_one_changes_no_state(view):
    assert view.waiting
    starts = list(first_fit(view))
    for each in view.nodes.values():
        each.allocatable.clear()
    for job in view.waiting:
        job.requests[0][GPU] = 1000
    assert view.refusal(starts) is None
