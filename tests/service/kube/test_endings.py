"""How a member has ended is known, however late the watch is read."""

from unittest.mock import patch

import msgspec
import pytest

from apportion.adapters.kubernetes.decoding.objects import Node, Pod
from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.memory import Memory
from apportion.service.kube import informer
from apportion.service.kube.feed import Feed
from support.build import NOW, policy
from support.kube.cluster import node, pod
from support.machines.greedy.objects import Objects, stamp

GANG = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"}
SUCCEEDS, FAILS, DELETED, GONE = {"phase": "Succeeded"}, {"phase": "Failed"}, "deleted", "gone"
DISRUPTED = FAILS | {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}


class Story:
    """Three bare pods run as a gang."""

    def __init__(self):
        self.objects, self.leader = Objects(NOW), Leader(MemoryStore(), 0, 0)
        with patch.object(informer, "Watcher"):
            self.informer = informer.Informer(None, None, bool, self.objects.sinks.setdefault)
        self._feed = Feed(self.informer, self.leader, Memory())
        self.objects.sinks[Node].replace([raw(node("n"))])
        for index in range(3):
            self.start(f"g-{index}")
        self.look()

    def start(self, name):
        self.objects.put(pod(name, annotations=GANG, nodeName="n") | {"status": {}})

    def end(self, name, *steps):
        body = self.objects.pod(f"default/{name}")
        for step in steps:
            if step == DELETED:
                body["metadata"]["deletionTimestamp"] = stamp(self.objects.now)
            elif step != GONE:
                body["status"] = step
            (self.objects.remove if step == GONE else self.objects.put)(body)

    def look(self, after=0):
        self.objects.now += after
        self._feed.catch_up(self.objects.now, policy(""))
        return sorted(self.informer.live.gangs.values())

    def stopped(self):
        self.look()
        self.look(after=30)
        return len(self.leader.stop_stranded(self.objects.now))


def raw(body):
    return msgspec.Raw(msgspec.json.encode(body))


@pytest.mark.parametrize(
    ("steps", "minimum", "stopped"),
    [
        ((SUCCEEDS, DELETED, GONE), 2, 0),
        ((FAILS, DELETED, GONE), 3, 0),
        ((DELETED, SUCCEEDS, GONE), 3, 2),
        ((DISRUPTED, GONE), 3, 2),
        ((GONE,), 3, 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("is_late", [False, True])
def test_the_first_sign_of_its_end_counts(steps, minimum, stopped, is_late):
    story = Story()
    for step in steps:
        story.end("g-0", step)
        if not is_late:
            story.look()
    assert (story.look(), story.stopped()) == ([minimum], stopped)


def test_a_member_that_a_new_list_lacks_may_have_succeeded():
    story = Story()
    story.objects.sinks[Pod].replace([raw(each) for each in story.objects.of("Pod")[1:]])
    assert story.stopped() == 0
    assert len(story.leader.books.tasks) == 2


@pytest.mark.parametrize("is_late", [False, True])
def test_a_success_does_not_count_in_the_next_gang_of_that_name(is_late):
    story = Story()
    story.end("g-0", SUCCEEDS, DELETED, GONE)
    assert story.look() == [2]
    for name in ("g-1", "g-2"):
        story.end(name, GONE)
    if not is_late:
        story.look()
    story.start("g-1")
    assert story.look() == [3]


def test_a_member_that_is_run_again_has_not_succeeded():
    story = Story()
    story.end("g-0", SUCCEEDS, DELETED, GONE)
    story.start("g-0")
    assert story.look() == [3]
