"""Small subjects with narrow workloads, for states that the broad ones seldom reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from apportion.proofs.machines.subject import Subject
from support.machines.base import KernelMachine
from support.machines.kube import KubeMachine
from support.machines.safety import SafetyMachine
from support.machines.structures import ProbingMachine
from support.machines.subjects import RANKS, solved, under


@dataclass(frozen=True)
class Focus:
    kind: type[KernelMachine]
    policy: str
    nodes: int
    traits: Sequence[str]  # Every run has these, and no others.
    reaches: str  # The state that it is for.

    def subject(self, *, with_solver: bool = False) -> Subject:
        make = partial(under, self.policy, nodes=self.nodes)
        return solved(make) if with_solver else make()

    def machine(self, subject: Subject | None = None) -> partial[KernelMachine]:
        kind = type(self.kind.__name__, (self.kind,), {"fixed_traits": self.traits})
        return partial(kind, subject or self.subject())


_FAMILY = "tenants:\n  lab: {{namespaces: [], {lab}}}\n  a: {{parent: lab, {a}}}\n  b: {{{b}}}\n"

FOCUSED = {
    "unequal gangs": Focus(SafetyMachine, "", 3, ("gangs", "unequal"), "gang start"),
    "small gangs on Kubernetes": Focus(KubeMachine, "", 3, ("gangs",), "gang undone for its bind"),
    "a parent's eviction budget": Focus(
        SafetyMachine,
        RANKS + _FAMILY.format(lab="eviction_budget: 1/h", a="", b="parent: lab"),
        2,
        ("large",),
        "eviction_budget spent",
    ),
    "a lender below a parent": Focus(
        SafetyMachine,
        _FAMILY.format(lab="", a="guarantee: {GPU: 3}, lending_limit: {GPU: 0}", b=""),
        1,
        ("finite",),
        "node account filled",
    ),
    "shares in a tree": Focus(
        ProbingMachine, _FAMILY.format(lab="", a="", b=""), 3, ("finite",), "node account filled"
    ),
    "reservations": Focus(
        SafetyMachine,
        "aging: 2s\n" + RANKS.replace("9", "9, preempts: false") + "tenants: {a: {}, b: {}}",
        3,
        ("large", "finite"),
        "reserved room taken by a higher priority",
    ),
    "reserved ports": Focus(
        SafetyMachine, "aging: 2s", 1, ("ports", "finite"), "start beside a reservation"
    ),
    "spread": Focus(SafetyMachine, "", 3, ("spread",), "spread over too few domains"),
    "replicas that cool down": Focus(
        KubeMachine,
        RANKS.replace("-1", "-1, cooldown: 40s"),
        2,
        ("owners", "large"),
        "more new pods than victims",
    ),
    "brief borrowers": Focus(
        SafetyMachine,
        "classes: {x: {priority: 0, min_runtime: 15s}}\n"
        "tenants: {a: {guarantee: {GPU: 4}}, b: {classes: [x]}}",
        1,
        ("large", "finite"),
        "held room that a borrower has had a part of",
    ),
    "budgets of work that yields": Focus(
        KubeMachine,
        "aging: 2s\nbounded_pool: short\npools: {short: {pool: short}}\ntenants: {a: {}, b: {}}\n"
        "classes:\n"
        "  x: {priority: 0, yields: true, term: 3s}\n"
        "  y: {priority: 0, yields: true, term: 3s}\n",
        2,
        ("budgets", "large"),
        "starvation eviction",
    ),
}
