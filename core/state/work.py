"""A task with its class and tenant applied."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from apportion.core.state.nodes import NOWHERE, Nodes
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import SYSTEM_CRITICAL, Cluster, PriorityClass, Task
from apportion.spec.model.constraints import Constraints, Toleration, granted
from apportion.spec.model.policy import ClassPolicy, Policy
from apportion.spec.model.tenants import SHARED_LANE, Tenant, TenantTree
from apportion.spec.rules import preemption, rates

_PLAIN_CLASS = ClassPolicy()
_SYSTEM_NAMESPACE = "kube-system"


class Work(Struct, eq=False, kw_only=True, gc=False):
    task: Task
    name: str
    request: Amounts
    constraints: Constraints  # The task's, with its tenant's tolerations.
    tenant: Tenant
    node: int
    class_name: str
    terms: ClassPolicy
    forbidder: Tenant | None  # A vertex that does not allow its class.
    priority: int
    preempts: bool
    system: bool  # Part of the cluster itself: never a victim.
    guest: bool  # Whether it is that depends on the other marked pods of its node.
    preemptible: bool
    min_runtime: int
    max_runtime: int | None
    known_runtime: int | None  # The same, unless that is its own deadline and too far to plan by.
    grace: int
    aging: int | None
    budgets: tuple[str, ...]  # Its disruption budgets, and its tenants' eviction budgets.
    rests_until: int | None  # The end of its cooldown or retry delay.
    created: int
    started: int
    share: int = 0  # Its dominant share of the cluster.
    held: Mapping[tuple[str, str, str], int] | None = None  # Its lasting postings, if it is bound.
    resting: bool = False
    misfit: bool = False  # It does not yield, and waits to join a running gang that does.

    def __repr__(self) -> str:
        return self.name

    def at(self, now: int, *, promised: bool) -> "Work":
        """Itself, unless it begins or ceases to rest. No cooldown delays a promise."""
        until = None if promised or self.task.node else self.rests_until
        resting = until is not None and rates.is_resting(now, until)
        return self if resting == self.resting else replace(self, resting=resting)

    def rebooked(self, task: Task) -> "Work | None":
        """For a later version of its task, if no more than the booking or the loan differs."""
        if (own := self.task) is task:
            return self
        same = replace(task, until=own.until, borrows=own.borrows, judged=own.judged) == own
        return replace(self, task=task, request=task.request) if same else None

    def runtime(self, now: int) -> int:
        return now - self.started if now > self.started and self.task.node else 0

    @property
    def may_yield(self) -> bool:
        return self.terms.yields and self.preemptible

    @property
    def repeatable(self) -> bool:
        return self.task.repeatable and self.terms.repeatable

    @property
    def unsupported(self) -> tuple[str, ...]:
        cause = (
            "its running gang yields, and would no longer if a pod that does not yield joined it"
        )
        return (*self.task.unsupported, cause) if self.misfit else self.task.unsupported

    def unsaved(self, now: int) -> int:
        """The seconds of work that an eviction would lose. Its own word can only lower that."""
        runtime = self.runtime(now)
        assumed = runtime % self.terms.checkpoint if self.terms.checkpoint else runtime
        if (saved := self.task.checkpointed) is not None and saved >= self.started:
            return min(assumed, max(0, runtime - (saved - self.started)))
        return assumed

    @property
    def permanent(self) -> bool:
        """Tenant work that nothing will ever take back."""
        return not self.preemptible and not self.system and self.terms.max_runtime is None


def eviction_budget(vertex: Tenant) -> str:
    """No disruption budget has a space in its name."""
    return f"`eviction_budget` of {vertex.name}"


def resolve(
    task: Task,
    cluster: Cluster,
    admission: tuple[Policy, TenantTree],
    tenant: Tenant,
    nodes: Nodes,
    now: int,
    *,
    strands: bool = False,
) -> Work:
    """`admission` is the policy whose classes the task keeps, with its tenants.

    `strands`: with the guests before it on its node, it would take a guaranteed device's share.
    """
    policy, tenants = admission
    name = tenants.limits.class_of(task, cluster.default_class)
    # What admission wrote for want of a class gives way to the tenant's default.
    is_own = name in (task.class_name, cluster.default_class if task.priority is None else None)
    terms = policy.classes.get(name, _PLAIN_CLASS)
    listed = cluster.classes.get(name)
    if is_own and name and listed is None and task.priority is None and terms.priority is None:
        raise InputError(
            task.source,
            f"no PriorityClass or policy class gives {name!r} a priority",
            subject=f"Pod {task.name}",
            field="spec.priorityClassName",
            fix="add the PriorityClass to the input, or a priority for the class to the policy",
        )
    listed = listed or PriorityClass(0)
    own_priority = listed.priority if task.priority is None or not is_own else task.priority
    own_preempts = listed.preempts if task.preempts is None or not is_own else task.preempts
    priority = own_priority if terms.priority is None else terms.priority
    node = nodes.index.get(task.node or "", NOWHERE)
    is_marked = task.immovable or max(priority, own_priority) >= SYSTEM_CRITICAL
    is_marked = is_marked and not task.fixed
    if is_marked and not task.node and nodes.devices:  # Were it to strand one, it would stay.
        strands = preemption.is_shielded(terms.preemptible, task.opts_out, terms.opt_out, True)
    if task.gang and tenants.guaranteed_keys:  # One such member would shield all its gang.
        strands = True
    system = task.fixed or (is_marked and _is_system(task, tenant, nodes, strands=strands))
    may_strand = is_marked and not task.gang and bool(nodes.devices) and node != NOWHERE
    guest = may_strand and (
        _is_system(task, tenant, nodes, strands=False)
        != _is_system(task, tenant, nodes, strands=True)
    )
    forbidder = None if system else forbidder_of(tenants.of(task), name)
    is_allowed = not (forbidder and task.node)  # A pod can name its own node.
    shielded = preemption.is_shielded(terms.preemptible, task.opts_out, terms.opt_out, is_allowed)
    if not is_allowed:
        terms = replace(terms, preemptible=True, opt_out=False, min_runtime=0, grace=None)
    started = now if task.started is None else task.started
    created = started if task.created is None else task.created
    max_runtime = least(task.max_runtime, None if system else terms.max_runtime)
    is_known = (
        max_runtime is None or bool(terms.max_runtime) or max_runtime <= policy.longest_deadline
    )
    # The kernel starts a promised job before it asks the proposer, who must not evict it at once.
    spared = terms.term if policy.binds_promises else 1
    budgets = task.budgets
    for vertex in tenant.path:
        if vertex.terms.eviction_budget:
            budgets += (eviction_budget(vertex),)
    return Work(
        task=task,
        name=task.name,
        request=task.request,
        constraints=constraints_in(tenant, task.constraints),
        tenant=tenant,
        node=node,
        class_name=name,
        terms=terms,
        forbidder=forbidder,
        priority=priority,
        preempts=own_preempts if terms.preempts is None else terms.preempts,
        system=system,
        guest=guest,
        preemptible=not system and not shielded,
        min_runtime=max(terms.min_runtime, spared * task.on_promise),
        max_runtime=max_runtime,
        known_runtime=max_runtime if is_known else None,
        grace=_grace(task, terms, policy, tenants),
        aging=policy.ages_after,
        budgets=budgets,
        rests_until=_rests_until(task, terms, policy.ages_after)
        if task.since is not None
        else None,
        created=created,
        started=created if task.started is None else task.started,
    )


def constraints_in(tenant: Tenant, own: Constraints) -> Constraints:
    return _tolerating(own, tenant.terms.tolerations) if tenant.terms.tolerations else own


@lru_cache(maxsize=4096)  # Equal tasks then share one record, and its hash.
def _tolerating(own: Constraints, tolerations: tuple[Toleration, ...]) -> Constraints:
    return replace(own, tolerations=(*own.tolerations, *granted(tolerations)))


def _is_system(task: Task, tenant: Tenant, nodes: Nodes, *, strands: bool) -> bool:
    return preemption.is_system(
        in_system_namespace=task.namespace == _SYSTEM_NAMESPACE,
        owned=tenant.lane != SHARED_LANE,
        takes_device=strands or not task.request.keys().isdisjoint(nodes.devices),
    )


def _grace(task: Task, terms: ClassPolicy, policy: Policy, tenants: TenantTree) -> int:
    if terms.grace is not None:
        return min(task.grace, terms.grace)
    if tenants.guaranteed_keys or policy.bounded_pool:
        return preemption.capped_grace(task.grace, policy.reclaim_delay)
    return task.grace


def grace_of(task: Task, default_class: str, policy: Policy, tenants: TenantTree) -> int:
    """Of a running task, for a stop that no cycle decides."""
    name = tenants.limits.class_of(task, default_class)
    terms = None if forbidder_of(tenants.of(task), name) else policy.classes.get(name)
    return _grace(task, terms or _PLAIN_CLASS, policy, tenants)


def least(one: int | None, other: int | None) -> int | None:
    """Of two limits, where None is no limit."""
    return other if one is None else one if other is None else min(one, other)


def forbidder_of(tenant: Tenant, class_name: str) -> Tenant | None:
    for vertex in tenant.path:
        if vertex.terms.classes is not None and class_name not in vertex.terms.classes:
            return vertex
    return None


def _rests_until(task: Task, terms: ClassPolicy, aging: int | None) -> int | None:
    if not task.evicted or not terms.cooldown:
        return task.retry_at
    longest = aging if aging is not None and terms.claims else terms.cooldown
    return rates.cooldown_end(task.since or 0, terms.cooldown, longest)
