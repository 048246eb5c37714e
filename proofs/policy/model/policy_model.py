"""What a policy lets whom run where, as the kernel's own state works it out.

A *probe* is one waiting task for each tenant and class. It asks for one unit of everything, so
its postings name every account that such work could touch. Its *forms* are the probe itself, and
the same with each mark by which its owner can change how it runs.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from itertools import count

from msgspec.structs import replace

from apportion.core.state.nodes import contains
from apportion.core.state.quota.accounts import HEADROOM, QUOTA, Account
from apportion.core.state.state import State
from apportion.core.state.work import Work, forbidder_of
from apportion.proofs.policy.model.node_groups import NodeGroup, node_groups
from apportion.proofs.policy.model.quotas import Quotas
from apportion.spec.model.amounts import (
    SLOTS,
    Amounts,
    is_device,
    is_volume_count,
    split_pool,
    total,
)
from apportion.spec.model.cluster import FOREVER, SYSTEM_CRITICAL, Cluster, Task
from apportion.spec.model.policy import ClassPolicy, Policy, owned_names
from apportion.spec.model.tenants import Tenant, TenantTree
from apportion.spec.rules import preemption


def longest_grace(policy: Policy) -> int:
    """Where a class sets none. It is assumed of a policy under which the kernel does not cap it."""
    return preemption.capped_grace(FOREVER, policy.reclaim_delay)


def classes_of(cluster: Cluster, policy: Policy) -> dict[str, int | None]:
    """Each class that tenants' pods can have, with its priority where only pods give that."""
    seen = {task.class_name: task.priority for task in cluster.tasks.values() if task.class_name}
    names = sorted({*policy.classes, *cluster.classes, *seen})
    found: dict[str, int | None] = {} if cluster.default_class else {"": None}
    for name in names:
        stated, listed = policy.classes.get(name, ClassPolicy()).priority, cluster.classes.get(name)
        own = listed.priority if listed else seen.get(name) or 0
        found[name] = own if stated is None and not listed else None
    return found


def free_names(policies: Collection[Policy]) -> Iterator[str]:
    """Namespaces that no tenant of these policies owns."""
    taken = {name for policy in policies for name in owned_names(policy)}
    names = ("other-namespace" + f"-{number}" * (number > 1) for number in count(1))
    return (name for name in names if name not in taken)


class PolicyModel:
    def __init__(
        self,
        dump: State,
        cluster: Cluster,
        strangers: tuple[str, str],
        *,
        is_imported: bool = False,
    ) -> None:
        """`cluster` is the `dump` without its pods, or the room that the system's own take.

        The two `strangers` stand for all namespaces without a tenant.
        """
        policy, classes = dump.policy, classes_of(dump.cluster, dump.policy)
        self.dump, self.cluster, self.policy, self.classes = dump, cluster, policy, classes
        self.is_imported = is_imported
        tree = TenantTree(policy, [(name, None, None) for name in strangers])
        listed = (*tree.guaranteed_keys, *(key for v in tree.named.values() for key in v.limit))
        sizes = total(node.allocatable for node in cluster.nodes.values())
        known = {*sizes, *(split_pool(key)[0] for key in listed), SLOTS}
        known = {resource for resource in known if not is_volume_count(resource)}
        self.resources = sorted(known, key=lambda r: (not is_device(r), r == SLOTS, r))
        probes = [
            self._probe(vertex.name, name, f"{at}/{number}")
            for at, vertex in enumerate(tree.root.descendants())
            for number, name in enumerate(classes)
            if not forbidder_of(vertex, tree.class_in(vertex.name, name, cluster.default_class))
        ]
        marked = {probe.name: list(self._marked(probe, tree)) for probe in probes}
        tasks = {task.name: task for each in (probes, *marked.values()) for task in each}
        if tree.guaranteed_keys:  # In a gang, even a stranger's pod of a system class is ordinary.
            marks = (name for name, task in tasks.items() if task.namespace in strangers)
            tasks |= {name: replace(tasks[name], gang=name) for name in marks}
        gangs = {task.gang: 1 for task in tasks.values() if task.gang}
        self.state = State(replace(cluster, tasks=tasks, gangs=gangs), policy, 0)
        self.tree = self.state.tenants
        self.strangers = [self.tree.find((name, None, None)) for name in strangers]
        self.probes: dict[Tenant, list[Work]] = {v: [] for v in self.tree.root.descendants()}
        self._forms: dict[Work, list[Work]] = {}
        self.system_probes: dict[Tenant, list[Work]] = defaultdict(list)
        for name, work in self.state.works.items():
            if name in marked:
                (self.system_probes if work.system else self.probes)[work.tenant].append(work)
                self._forms[work] = [work, *(self.state.works[task.name] for task in marked[name])]
        # What another scheduler's queues promise is about the work that goes through them.
        is_queued = is_imported and any(terms.queues for terms in policy.tenants.values())
        absent = self.strangers if is_queued else ()
        self.inhabited = [v for v in self.probes if self.tree.takes_work(v) and v not in absent]
        self.quotas = Quotas(dump, self.tree)
        self.groups = node_groups(self.state.nodes, policy.pools)
        self.open_groups = [group for group in self.groups if group.is_open]
        self.is_barred, self.mates = cache(self._find_barred), cache(self._find_mates)
        self.can_hold = cache(self._find_can_hold)
        self.protected_for = cache(self._find_protection)
        self._accounts: dict[tuple[Work, NodeGroup], list[Account]] = {}

    def _probe(self, tenant: str, class_name: str, name: str) -> Task:
        grace = self.policy.classes.get(class_name, ClassPolicy()).grace
        return Task(
            name=name,
            namespace=tenant,
            tenant=tenant,
            request=dict.fromkeys(self.resources, 1),
            class_name=class_name,
            priority=self.classes[class_name],
            grace=longest_grace(self.policy) if grace is None else grace,
        )

    def _marked(self, probe: Task, tree: TenantTree) -> Iterator[Task]:
        """Opting out; and the longest deadline that lets endless work into the bounded pool."""
        name = tree.limits.class_of(probe, self.cluster.default_class)
        terms, tasks = self.policy.classes.get(name, ClassPolicy()), [probe]
        if terms.opt_out and terms.preemptible:
            tasks.append(replace(probe, name=f"{probe.name}/kept", opts_out=True))
        yields = terms.yields and terms.preemptible and not tasks[-1].opts_out
        if self.policy.bounded_pool and terms.max_runtime is None and not yields:
            most = self.policy.longest_deadline
            tasks += [replace(task, name=f"{task.name}/timed", max_runtime=most) for task in tasks]
        yield from tasks[1:]

    def forms(self, *probes: Work) -> list[Work]:
        return [form for probe in probes for form in self._forms[probe]]

    @cached_property
    def works(self) -> list[Work]:
        """The probes of the tenants that can have work of their own."""
        return [work for tenant in self.inhabited for work in self.probes[tenant]]

    @cached_property
    def subjects(self) -> list[Work]:
        """Those that are reported on: one stranger speaks for both."""
        return [work for work in self.works if work.tenant is not self.strangers[1]]

    def probe(self, tenant: Tenant, class_name: str) -> Work | None:
        """By the class that it names, which is the same whatever default a policy gives it."""
        return next((w for w in self.probes[tenant] if w.task.class_name == class_name), None)

    def places(self, work: Work, resource: str | None = None) -> list[NodeGroup]:
        """Where it may run, and get some of a resource."""
        groups = [group for group in self.groups if not self.is_barred(work, group)]
        return [g for g in groups if resource is None or self.most(work, g, resource)]

    def reach(self, probe: Work) -> list[NodeGroup]:
        """Where it may run in any form."""
        forms = self.forms(probe)
        return [g for g in self.groups if not all(self.is_barred(form, g) for form in forms)]

    def _find_barred(self, work: Work, group: NodeGroup) -> bool:
        return contains(self.state.barred(work), group.index) or bool(self.stop(work, group))

    def stop(self, work: Work, group: NodeGroup) -> str | None:
        """What lets none of this work start there, whatever it asks for."""
        for vertex in work.tenant.path:
            for key, most in admission_limits(vertex).items():
                if not most and not work.terms.reserved_pending:
                    return f"the `{key}` of {vertex.name} is 0"
        full = (a for a in self.limits(work, group, SLOTS) if not self.ceiling(a))
        return next((f"{owner} is limited to 0 {key}" for _, owner, key in full), None)

    def promises_in(self, group: NodeGroup) -> bool:
        return self.policy.ages_after is not None and contains(
            self.state.promising_nodes, group.index
        )

    def may_claim(self, work: Work) -> bool:
        """Whether room can be held for it: for its age, or ahead of a binding promise."""
        is_owed = self.policy.binds_promises and any(v.guarantee for v in work.tenant.path)
        return self.policy.ages_after is not None and (work.terms.claims or is_owed)

    def limits(self, work: Work, group: NodeGroup, resource: str) -> list[Account]:
        """Without the slices of lending limits, which are cut anew for each cycle's jobs."""
        if (work, group) not in self._accounts:
            postings = self.state.plain_accounts.limit_postings(work, group.pools)
            quotas = self.quotas.accounts(work.tenant)
            self._accounts[work, group] = [*postings, *quotas]
        return [a for a in self._accounts[work, group] if split_pool(a[2])[0] == resource]

    def ceiling(self, account: Account) -> int:
        if account[0] == QUOTA:
            return self.quotas.ceilings[account]
        return self.state.plain_accounts.ceiling(account)

    def is_shared(self, account: Account, vertex: Tenant) -> bool:
        """Whether tenants outside a vertex may post to a limit that it posts to."""
        owner = self.tree.named.get(account[1].rpartition(" in ")[2])
        return account[0] == HEADROOM or owner is None or vertex not in owner.path

    def runners(self, vertex: Tenant) -> list[Tenant]:
        """Whose work takes up its guarantee: its own or, if it only groups others, theirs."""
        below = [each for each in vertex.descendants() if self.tree.takes_work(each)]
        return [vertex] if self.tree.takes_work(vertex) or not below else below

    def _find_protection(self, work: Work) -> int:
        """How long after its start it cannot be evicted. Permanent work is counted apart."""
        if not work.preemptible:
            return work.terms.max_runtime or 0
        # A job that holds a binding promise may start early, on any node.
        is_bound = self.policy.binds_promises and self.may_claim(work)
        on_promise = is_bound and any(map(self.promises_in, self.places(work)))
        return max(work.min_runtime, work.terms.term * on_promise)

    def most_under(self, account: Account) -> int:
        """The same, unless the dump holds more already, or has more room for it."""
        dump = self.dump
        return max(self.ceiling(account), dump.plain_accounts.ceiling(account), self._held[account])

    @cached_property
    def _held(self) -> Counter[Account]:
        dump = self.dump
        held = Counter(dump.plain_accounts.held_by(dump.staying))
        for work in dump.staying if dump.cluster.quotas else ():
            if tenant := self.tree.named.get(work.tenant.name):
                for account in self.quotas.accounts(tenant):
                    held[account] += work.request.get(account[2], 0)
        return held

    def most(self, work: Work, group: NodeGroup, resource: str) -> int:
        """What such work could hold there, were it alone."""
        ceilings = map(self.ceiling, self.limits(work, group, resource))
        return min([group.capacity.get(resource, 0), *ceilings])

    def overborrowed(self, key: str) -> int:
        """By how much the dump's permanent work exceeds what rule 8 lets it borrow."""
        facts = self.dump.guarantees
        return max(0, facts.permanent(facts.root, key) - facts.unpromised(facts.root, key))

    def everywhere(self, key: str) -> int:
        """What the nodes have, schedulable or not."""
        return sum(g.capacity[split_pool(key)[0]] for g in self.groups if g.offers(key))

    def _find_can_hold(self, vertex: Tenant, group: NodeGroup, resource: str) -> bool:
        """Whether a guarantee can hold a job that asks for a resource there, beside others."""
        covered = self.state.guarantees.covers(vertex, self.asking({resource: 1}), group.index)
        return covered and any(vertex.guarantee.values())

    def lists(self, vertex: Tenant, group: NodeGroup, resource: str) -> bool:
        """Whether its guarantee lists a resource there, or devices that bring it."""
        sizes, brought = self.state.guarantees.sizes(vertex), group.brought(vertex.guarantee)
        return bool(group.keys(vertex.guarantee, resource)) or any(
            what == resource and key in sizes for key, what, _ in brought
        )

    def asking(self, request: Amounts) -> Work:
        """For what depends on the request alone."""
        return replace(self.works[0], request=request)

    def lasts(self, work: Work, group: NodeGroup | None = None) -> bool:
        """Whether it can run for ever there, or anywhere.

        Outside the bounded pool, a disruption budget or a member of its gang can keep it from
        yielding. With `aging: never`, nothing makes it yield.
        """
        in_pool = group is not None and self.policy.bounded_pool in group.pools
        yields = in_pool and work.may_yield and self.policy.ages_after is not None
        return work.max_runtime is None and not yields

    def _find_mates(self, tenant: Tenant) -> list[Work]:
        """One of each kind of member that the tenant can put in a gang, the plainest of equals."""
        forms = (form for form in self.forms(*self.probes[tenant]) if self.places(form))
        kinds = {
            (w.preemptible, w.permanent, w.min_runtime, w.priority): w
            for w in sorted(forms, key=is_plain)
        }
        return list(kinds.values())


def admission_limits(vertex: Tenant) -> dict[str, int]:
    """How many jobs it takes before it refuses one, by each key that says so."""
    rate = vertex.terms.submit_rate
    both = {"max_pending": vertex.terms.max_pending, "submit_rate": rate.count if rate else None}
    return {key: most for key, most in both.items() if most is not None}


def eviction_allowance(work: Work) -> int | None:
    """The most of its tasks that an `eviction_budget` lets go at once. A gang can be larger."""
    budgets = (vertex.terms.eviction_budget for vertex in work.tenant.path)
    return min((budget.count for budget in budgets if budget), default=None)


def is_plain(work: Work) -> bool:
    """A case is easier to believe if its jobs have no marks and no system class."""
    is_marked = work.task.opts_out or work.task.max_runtime is not None
    return not is_marked and work.priority < SYSTEM_CRITICAL


def subject_of(work: Work) -> str:
    return f"{work.tenant.name}/{work.task.class_name or '(none)'}"


def show_class(work: Work) -> str:
    return f"class {work.class_name}" if work.class_name else "no class"
