"""The jobs that the machines submit, drawn to suit a subject's nodes and policy."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from msgspec.structs import replace

from apportion.proofs.machines.subject import Subject
from apportion.spec.model.amounts import SLOTS, Amounts, is_device
from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import (
    CORDON,
    AffinityTerm,
    Constraints,
    HostPort,
    NodeFilter,
    Requirement,
    Spread,
    Taint,
    TaskSelector,
    Toleration,
)

TAINT, RACK = Taint("dedicated"), "rack"

# A run uses only some, so that they do not hide each other. The first keep waits bounded.
PLAIN_TRAITS = ("gangs", "ports", "deadlines", "large", "finite")
TRAITS = (*PLAIN_TRAITS, "constraints", "quotas", "budgets", "unequal", "opt-outs")
TRAITS += ("services", "marks", "no device")
# Three more are only for runs that ask for them: "spread", "owners" and "long graces".

_Value = TypeVar("_Value")
_PORT = Constraints(host_ports=(HostPort(8080),))
_FRIENDS = TaskSelector(None, (Requirement("friend", "Exists"),))
_NEAR = (AffinityTerm(_FRIENDS, RACK),)
_CONSTRAINTS = (
    Constraints(tolerations=(Toleration(TAINT.key),)),
    Constraints(tolerations=(Toleration(CORDON.key),)),
    Constraints(node_filters=(NodeFilter("nodeSelector", ((Requirement(RACK, "In", ("2",)),),)),)),
    Constraints(affinity=_NEAR),
    Constraints(anti_affinity=_NEAR),
    Constraints(spread=(Spread(_FRIENDS, RACK),)),
)


@dataclass(frozen=True)
class Order:
    """A job, whose tasks are named when it is submitted."""

    members: Sequence[Task]
    min_member: int | None
    runs_for: int | None

    def tasks(self, job: str) -> list[Task]:
        name = f"{self.members[0].namespace}/{job}"
        gang = name if self.min_member else None
        return [replace(t, name=f"{name}-{n}", gang=gang) for n, t in enumerate(self.members)]


def draw_order(subject: Subject, dice: Random, traits: Container[str]) -> Order:
    policy, tick, pick = subject.policy, subject.policy.tick, dice.choice

    def maybe(trait: str, plain: _Value, *others: _Value) -> _Value:
        return pick((plain, pick(others or (plain,)))) if trait in traits else plain

    tenants = policy.tenants.items()
    namespaces = [
        n for name, t in tenants for n in ((name,) if t.namespaces is None else t.namespaces)
    ]
    own = maybe("constraints", maybe("ports", Constraints(), Constraints(), _PORT), *_CONSTRAINTS)
    if "spread" in traits:
        own = Constraints(spread=(Spread(_FRIENDS, RACK, pick((1, 1, 2)), dice.randint(1, 3)),))
    requests = _requests(subject)[: None if "large" in traits else 2]
    has_device = maybe("no device", True, True, False)
    task = Task(
        name="",
        namespace=pick([*namespaces, *namespaces, maybe("marks", "unnamed", "kube-system")]),
        class_name=pick([*policy.classes, ""]),
        request={key: n for key, n in pick(requests).items() if has_device or not is_device(key)},
        owner=maybe("owners", None, "ReplicaSet/web"),
        priority=pick((0, 3)),  # It counts where its class gives none.
        labels={"friend": ""} if own.affinity or own.anti_affinity or own.spread else {},
        constraints=own,
        max_runtime=maybe("deadlines", None, pick((tick + 1, 3 * tick))),
        grace=maybe("long graces", dice.randint(0, 2 * tick), 50),
        service=maybe("services", False, False, True),
        immovable=maybe("marks", False, False, False, True),
        budgets=maybe("budgets", (), *zip(subject.cluster.budgets)),
    )
    size, quotas = maybe("gangs", 1, 2, 3), maybe("quotas", (), *zip(subject.cluster.quotas))
    members = [task] * (size + maybe("unequal", 0, int(size > 1)))
    if "unequal" in traits:
        members[0] = replace(task, request=pick(requests), priority=pick((0, 3)))
    members[-1] = replace(members[-1], opts_out=maybe("opt-outs", False, False, True))
    members = [replace(each, quotas=dict.fromkeys(quotas, each.request)) for each in members]
    runs_for = dice.randint(1, 8 * tick) if "finite" in traits else pick((None, 20 * tick))
    return Order(members, size if size > 1 else None, None if task.service else runs_for)


def _requests(subject: Subject) -> list[Amounts]:
    """Quarters of each kind of node, with devices scarce in some and the rest in others."""
    requests: list[Amounts] = []
    for node in subject.cluster.nodes.values():
        for devices, rest in ((2, 1), (1, 1), (4, 1), (3, 2), (1, 3)):
            request = {
                resource: max(1, amount * (devices if is_device(resource) else rest) // 4)
                for resource, amount in node.allocatable.items()
            } | {SLOTS: 1}
            if request not in requests:
                requests.append(request)
    return requests
