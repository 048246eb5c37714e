"""The jobs that the machines submit, drawn to suit a subject's nodes and policy."""

from dataclasses import dataclass

from hypothesis import strategies as st

from apportion.proofs.machines.subject import Subject
from apportion.spec.model.amounts import SLOTS, Amounts, is_device
from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import Constraints, HostPort

_PORT = Constraints(host_ports=(HostPort(8080),))


@dataclass(frozen=True)
class Order:
    """A job of equal tasks."""

    namespace: str
    class_name: str
    request: Amounts
    size: int = 1
    spare: int = 0  # Members beyond the gang's minimum.
    grace: int = 0
    runs_for: int | None = None
    max_runtime: int | None = None
    has_port: bool = False
    budgets: tuple[str, ...] = ()

    @property
    def min_member(self) -> int | None:
        return self.size if self.size > 1 else None

    def tasks(self, job: str) -> list[Task]:
        name = f"{self.namespace}/{job}"
        return [
            Task(
                name=f"{name}-{member}",
                namespace=self.namespace,
                request=self.request,
                constraints=_PORT if self.has_port else Constraints(),
                gang=name if self.min_member else None,
                class_name=self.class_name,
                max_runtime=self.max_runtime,
                grace=self.grace,
                budgets=self.budgets,
            )
            for member in range(self.size + self.spare * (self.size > 1))
        ]


def orders(subject: Subject, *, spares: bool, budgets: bool) -> st.SearchStrategy[Order]:
    policy, tick = subject.policy, subject.policy.tick
    namespaces = [
        namespace
        for name, tenant in policy.tenants.items()
        for namespace in ((name,) if tenant.namespaces is None else tenant.namespaces)
    ]
    covers = [(budget,) for budget in subject.cluster.budgets if budgets]
    return st.builds(
        Order,
        namespace=st.sampled_from([*namespaces, "unnamed"]),
        class_name=st.sampled_from([*policy.classes, ""]),
        request=st.sampled_from(_requests(subject)),
        size=st.sampled_from((1, 2, 1, 3)),
        spare=st.integers(0, int(spares)),
        grace=st.integers(0, 2 * tick),
        runs_for=st.none() | st.integers(1, 8 * tick),
        max_runtime=st.sampled_from((None, None, None, tick + 1, 3 * tick)),
        has_port=st.sampled_from((False, False, False, True)),
        budgets=st.sampled_from([(), (), *covers]),
    )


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
