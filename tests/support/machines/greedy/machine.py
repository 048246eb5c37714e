"""Whatever a greedy tenant writes, a job that fits another's guarantee starts in a stated time.

A guarantee is an amount, and no shape. So the greedy tenant's own guarantee is one GPU at most,
whose pod can spoil one node, and the honest tenant's jobs fit on the other two.
"""

from dataclasses import dataclass
from itertools import count
from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from apportion.proofs.machines.subject import require
from support.build import GPU, HOST, NOW
from support.kube.manifests import thing
from support.machines.greedy.objects import Objects, node_of
from support.machines.greedy.scheduler import Scheduler
from support.machines.greedy.tenant import (
    CLASSES,
    GANG,
    HONEST,
    PORT,
    GreedyTenant,
    limits,
    new_pod,
    pod_group,
)
from support.machines.subjects import subject

_POLICY = """
tick: 5s
reclaim_delay: 40s
classes:
  steady: {min_runtime: 30s}
  brief: {preemptible: false, max_runtime: 35s}
  pinned: {preemptible: false}
  forbidden: {preemptible: false, min_runtime: 9h, grace: 9h}
tenants:
  honest: {guarantee: {GPU: 8}, queues: [honest]}
  idle: {guarantee: {GPU: %d}}
  greedy: {guarantee: {GPU: %d}, classes: [%s]}
"""
_ALLOWED = "usual, high, steady, brief, pinned, system-node-critical"
_JOBS = ((4,), (4, 4), (2, 2, 2, 2), (1,), (2, 1, 1))  # The GPUs of each member.
_LONGEST_PAUSE = 600  # After a refused eviction, as docs/kube.md gives it.


def greedy_subject(own_gpus=1, more="", **changes):
    return subject(more + _POLICY % (4 - own_gpus, own_gpus, _ALLOWED), (), **changes)


def longest_wait(policy):
    """A budget, a `min_runtime` or a `max_runtime` runs out, and then a grace."""
    allowed = (policy.classes[name] for name in _ALLOWED.split(", ") if name in policy.classes)
    spans = (max(terms.min_runtime, terms.max_runtime or 0) for terms in allowed)
    return max(policy.reclaim_delay, *spans) + max(policy.reclaim_delay, 30) + 3 * policy.tick


@dataclass
class _Wait:
    since: int
    refusals: int


class GreedyMachine(RuleBasedStateMachine):
    """A run uses all of `always`, and about half of `sometimes`, but no set in `never` whole."""

    def __init__(self, subject, always=(), sometimes=(), never=()):
        super().__init__()
        self._subject, self._always, self._sometimes = subject, always, sometimes
        self._never = never
        self._dice, self._objects, self._numbers = Random(0), Objects(NOW), count()
        self._scheduler = Scheduler(subject, self._objects)
        self._greedy = GreedyTenant(self._objects, self._dice, ())
        self._wait, self._unbroken = None, True
        self._furnish()

    def _furnish(self):
        put, room = self._objects.put, {"cpu": "16", "pods": "110"}
        for name, gpus in (("a", "4"), ("b", "4"), ("c", "4"), ("plain", "0")):
            meta = {"namespace": "", "labels": {HOST: name, "zone": "z"}}
            put(thing("Node", name, meta=meta, status={"allocatable": room | {GPU: gpus}}))
        for name, value in CLASSES.items():
            api, is_default = "scheduling.k8s.io/v1", name == "usual"
            put(thing("PriorityClass", name, api, value=value, globalDefault=is_default))
        for name in ("high", "top"):
            put(thing("WorkloadPriorityClass", name, "kueue.x-k8s.io/v1beta1", value=2**31 - 1))

    @initialize(seed=st.integers(0, 2**32))
    def begin(self, seed):
        self._dice.seed(seed)
        drawn = (tactic for tactic in self._sometimes if self._dice.randrange(2))
        self._greedy.tactics = tactics = {*self._always, *drawn}
        for together in self._never:
            if tactics.issuperset(together):
                tactics.remove(self._dice.choice(together))
        self.name_nodes(self._dice.randrange(6))
        self.wait(self._dice.randint(4, 10))

    @rule(pods=st.integers(1, 3))
    def name_nodes(self, pods):
        """No scheduler can keep such a pod from room that has been cleared."""
        for _ in range(pods):
            if self._greedy.name_a_node() and self._wait:
                self._wait.since = self._objects.now

    @rule(ticks=st.integers(0, 6))
    def ask_for_the_guarantee(self, ticks):
        if not self._wait:
            self._submit(self._dice.choice(_JOBS), has_port=not self._dice.randrange(3))
        self.wait(ticks)

    def _submit(self, members, has_port):
        objects, job = self._objects, f"j{next(self._numbers)}"
        for old in objects.of("Pod", HONEST):
            objects.remove(old)
        objects.put(pod_group(HONEST, job, len(members)))
        ports = [{"containerPort": PORT, "hostPort": PORT}] * (has_port and len(members) <= 2)
        for n, gpus in enumerate(members):
            containers = limits(gpus, str(3 * gpus), ports=ports)
            objects.put(
                new_pod(HONEST, f"{job}-{n}", containers, {GANG: job} if members[1:] else {})
            )
        self._wait = _Wait(objects.now, self._scheduler.refusals)

    @rule(ticks=st.integers(1, 6))
    def wait(self, ticks):
        self._unbroken = False
        for _ in range(ticks):
            self._pass_tick()
        self._unbroken = True

    def _pass_tick(self):
        self._objects.pass_time(self._subject.policy.tick)
        self._greedy.before_a_decision()
        self._scheduler.decide()
        self._greedy.after_a_decision()
        self._scheduler.write()
        if self._wait:
            self._judge(self._wait)
        elif not self._dice.randrange(3):
            for body in self._objects.of("Pod", HONEST):
                self._objects.remove(body)

    def _judge(self, wait):
        waited, most = self._objects.now - wait.since, longest_wait(self._subject.policy)
        if all(map(node_of, self._objects.of("Pod", HONEST))):
            self._subject.reached["wait of over half the bound"] += 2 * waited > most
            self._wait = None
        else:
            most += _LONGEST_PAUSE * (self._scheduler.refusals > wait.refusals)
            require(waited < most, "guarantee-is-had", waited, sorted(self._greedy.tactics))

    def teardown(self):
        if self._unbroken:
            self.ask_for_the_guarantee(0)
            while self._wait:
                self.wait(1)
