"""A leader that is told of a cluster by a test."""

from msgspec import json
from msgspec.structs import replace

from apportion.adapters.memory_store import NullStore
from apportion.core.cycle import run_cycle
from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.memory import Memory
from apportion.solver.search import propose
from apportion.spec.model.events import NodeChanged, Placed, PolicyChanged
from apportion.spec.model.observations import SettingsSeen, TaskGone, TaskSeen
from support.build import NOW, node, pod, policy


class Watched:
    """One node. A pod's uid is its name, and each start is bound at once."""

    def __init__(self, gpus, *pods, rules="", **settings):
        self.now, self._policy, self._node = NOW, policy(rules), node("n", gpus)
        self.pods, self.settings = {each.name: each for each in pods}, settings
        self.lead(Memory())

    def lead(self, memory=None):
        memory = memory or json.decode(json.encode(self.facts.remembered()), type=Memory)
        self.leader = Leader(NullStore(), self.now, 0)
        self.leader.resume(self.now, memory, self._policy)
        self.facts = self.leader.books.state.facts
        setting = PolicyChanged(at=0, policy=self._policy), NodeChanged(at=0, node=self._node)
        self.see(*self.pods.values(), first=setting)

    def see(self, *pods, first=()):
        self.pods |= {each.name: each for each in pods}
        seen = (TaskSeen(at=self.now, task=each, uid=each.name) for each in pods)
        self.leader.observe(self.now, [*first, SettingsSeen(at=0, **self.settings), *seen])

    def make(self, name, gpus, **fields):
        self.see(pod(name, gpus, age=NOW - self.now, **fields))

    def remove(self, name, **how):
        del self.pods[name]
        self.see(first=[TaskGone(at=self.now, task=name, uid=name, **how)])

    def wait(self, seconds):
        self.now += seconds
        self.see()

    def cycle(self, kind=Placed):
        state = self.leader.books.state_at(self.now)
        outcome = self.leader.commit(run_cycle(state, lambda state: propose(state, 1.0)))
        assert outcome.refusal is None
        events = [e for e in outcome.events if not getattr(e, "after", ())]
        for event in (each for each in events if isinstance(each, Placed)):
            self.see(replace(self.pods[event.task], node="n", started=self.now))
        return [each.task for each in events if isinstance(each, kind)]

    def stranded(self):
        return [each.task for each in self.leader.stop_stranded(self.now)]
