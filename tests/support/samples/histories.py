"""Long, seeded histories from a real leader: every kind of request, in any order."""

import random
from contextlib import nullcontext, suppress

from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.solver.scout import EarliestScout
from apportion.solver.search import propose_quickly
from apportion.spec.model.lifecycle import LEAVING
from support.build import node, pod, policy

LEASE = 40
_CLASSES = """
classes:
  low: {priority: 0, yields: true, term: 30s, retries: 1, retry_delay: 5s}
  high: {priority: 10, max_runtime: 50s}
  once: {priority: 5, repeatable: false, min_runtime: 20s}
"""
POLICIES = [
    policy(text + _CLASSES)
    for text in (
        "aging: 20s\ntenants: {a: {guarantee: {GPU: 4}, weight: 0.3}, b: {guarantee: {GPU: 4}}}",
        "half_life: 5m\nborrow_for: 40s\nversioned: true\ntenants:\n"
        "  a: {guarantee: {GPU: 2}, limit: {GPU: 6}, max_pending: 6}\n"
        "  b: {guarantee: {GPU: 6}, eviction_budget: 2/1m}",
        "aging: 30s\ntenants: {a: {submit_rate: 3/20s}, b: {limit: {GPU: 5}}}",
    )
]
MORE_POLICIES = [
    policy(text + _CLASSES)
    for text in (
        "aging: 20s\ndrain_timeout: 1m\nevict_for_share: true\ntenants: {a: {weight: 2}, b: {}}",
        "aging: never\nreclaim_delay: 5s\ntenants:\n"
        "  a: {preempts_own: lower_or_newer, max_victim_priority: 0}\n"
        "  b: {guarantee: {GPU: 8}}",
        "borrow_for: 20s\nreclaim_delay: 5s\ntenants:\n"
        "  a: {guarantee: {GPU: 2}, reclaims: lower, preempts_own: never}\n"
        "  b: {guarantee: {GPU: 6}, preempts_while_borrowing: false}",
    )
]


class History:
    def __init__(self, store, seed, proposer=propose_quickly, now=1_700_000_000, policies=POLICIES):
        self.store, self.now, self._proposer = store, now, proposer
        self._dice, self._policies = random.Random(seed), policies
        self.leader = Leader(store, now, LEASE)
        self.leader.change_policy(now, policies[seed % len(policies)])
        self.leader.set_budget(now, "a/careful", 1)
        for name in ("n1", "n2"):
            self.leader.change_node(now, node(name, 4))

    def play(self, steps):
        moves = {
            **{self._submit: 10, self._tick: 16, self._wait: 6, self._report: 12},
            **{self._cancel: 1, self._administer: 2},
        }
        for _ in range(steps // 4):
            with self.leader.batch() if self._dice.random() < 0.5 else nullcontext():
                for move in self._dice.choices(list(moves), list(moves.values()), k=4):
                    move()
            if self._dice.random() < 0.02:
                self.leader = Leader(self.store, self.now, LEASE)
        return self

    def _submit(self):
        pick = self._dice.choice
        name, size = f"{pick('abc')}/job{self._dice.randrange(60)}", pick([1, 1, 1, 2])
        fields = {"class_name": pick(["low", "low", "high", "once"]), "grace": pick([0, 5])}
        fields |= {"gang": name} if size > 1 else {"budgets": pick([(), (), ("a/careful",)])}
        gpus = pick([1, 1, 2, 4])
        tasks = [pod(f"{name}-{member}", gpus, **fields) for member in range(size)]
        with suppress(RefusedError):
            self.leader.submit(self.now, tasks, size if size > 1 else None)

    def _tick(self):
        scout = self._dice.choice([EarliestScout(1, clocked=False), None])
        self.leader.tick(self.now, self._proposer, scout, abridged=self._dice.random() < 0.5)

    def _wait(self):
        self.now += self._dice.choice([1, 3, 10, 10, 25])
        for name in self.leader.books.leased():
            if self._dice.random() < 0.6:
                renew = self._dice.choice([self.leader.renew, self.leader.extend])
                renew(self.now, name, self.leader.books.leases[name].fence)

    def _report(self):
        leader, books, roll = self.leader, self.leader.books, self._dice.random()
        for name in self._some(books.leased()):
            fence = books.leases[name].fence
            if books.phases[name] in LEAVING or roll < 0.05:
                leader.release(self.now, name, fence)
            elif roll < 0.5:
                leader.finish(self.now, name, fence, succeeded=roll > 0.2)
            else:
                leader.checkpoint(self.now, name, fence)

    def _cancel(self):
        for name in self._some(self.leader.books.tasks):
            self.leader.cancel(self.now, name)

    def _administer(self):
        leader, now, pick = self.leader, self.now, self._dice.choice
        pick(
            [
                lambda: leader.change_policy(now, pick(self._policies)),
                lambda: leader.lose_node(now, "n2"),
                lambda: leader.change_node(now, node("n2", 4)),
                lambda: leader.change_node(now, node("n2", 6)),
                lambda: leader.set_budget(now, "a/careful", pick([0, 2])),
                lambda: leader.put(now, "note", pick("xy"), pick([None, b"\0\xff", b"{}"])),
                lambda: leader.forget(now, list(leader.books.ended)[:3]),
            ]
        )()

    def _some(self, names):
        return self._dice.sample(sorted(names), min(1, len(names)))
