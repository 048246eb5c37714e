"""What the policy makes of an outsider's facts. It adds up the accounts by itself."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from itertools import combinations
from typing import Any

from msgspec.structs import replace

from apportion.core.state.nodes import is_schedulable
from apportion.core.state.quota.accounts import CLASS, HEADROOM, NODE, QUOTA, TENANT, Account
from apportion.proofs.machines.checks.facts import Facts
from apportion.spec.model.amounts import CPU, SLOTS, Amounts, is_device, split_pool
from apportion.spec.model.cluster import FOREVER, SYSTEM_CRITICAL, Node, PriorityClass, Task
from apportion.spec.model.constraints import NODE_NAME, granted, selects
from apportion.spec.model.policy import ClassPolicy, Policy, TenantPolicy

PARTS = 1000  # Of a device, in which the CPU and memory that it brings are counted.
_USUAL_GRACE = 30


class Picture(Facts):
    def class_of(self, task: Task, policy: Policy | None = None) -> str:
        """Under the current policy, unless another is given."""
        tenants = (policy or self.policy).tenants
        names_none = task.class_name in ("", self.base.default_class)
        path = (
            self.path(task, policy) if names_none and (task.class_name or not task.priority) else ()
        )
        return next(filter(None, (tenants[name].default_class for name in path)), task.class_name)

    def _stated(self, task: Task) -> ClassPolicy:
        policy = self.admitting(task)
        return policy.classes.get(self.class_of(task, policy), ClassPolicy())

    def terms(self, task: Task) -> ClassPolicy:
        """A task that runs in a class that it may not use gains no protection by it."""
        terms = self._stated(task)
        if not task.node or self.may_use_class(task, self.admitting(task)) or self.is_system(task):
            return terms
        return replace(terms, preemptible=True, opt_out=False, min_runtime=0, grace=None)

    def listed(self, task: Task) -> PriorityClass:
        return self.base.classes.get(self.class_of(task, self.admitting(task)), PriorityClass(0))

    def rank(self, task: Task) -> PriorityClass:
        terms, listed = self._stated(task), self.listed(task)
        is_own = self.class_of(task, self.admitting(task)) == task.class_name
        priorities = terms.priority, task.priority if is_own else None, listed.priority
        priority = next(n for n in priorities if n is not None)
        return PriorityClass(
            priority, listed.preempts if terms.preempts is None else terms.preempts
        )

    def waits_at(self, job: Sequence[Task]) -> int:
        """The priority of a waiting job. That of a gang's extra member is capped by its core's."""
        own, first = min(self.rank(task).priority for task in job), self.tasks[job[0].name]
        if not first.gang or job[1:] or not self.is_preemptible(first):
            return own
        members = next(unit for unit in self.units() if unit[0].gang == first.gang)
        (running, core, extras), quorum = self.split(members), self.quorum(members)
        if quorum == 1 or first not in extras:
            return own
        return min(own, max(self.rank(task).priority for task in core or running[:quorum]))

    def is_system(self, task: Task) -> bool:
        if task.fixed or not self._is_marked(task):
            return task.fixed
        if task.namespace == "kube-system":
            return True
        return self._is_guest(task) and not self._strands(task)

    def _is_marked(self, task: Task) -> bool:
        priorities = self.rank(task).priority, self.listed(task).priority, task.priority or 0
        return task.immovable or max(priorities) >= SYSTEM_CRITICAL

    def _is_guest(self, task: Task) -> bool:
        is_apart = task.fixed or task.namespace == "kube-system" or self.path(task)
        if task.gang and self.has_guarantees():
            return False
        return not (is_apart or self.devices() & task.request.keys()) and self._is_marked(task)

    def _precedence(self, task: Task) -> tuple[bool, int, int, str]:
        return not task.immovable, -self.rank(task).priority, task.created or 0, task.name

    def _strands(self, task: Task) -> bool:
        """With the guests before it on its node. No node here runs short of pod slots."""
        if not task.node:
            terms = self.terms(task)
            is_shielded = not terms.preemptible or (task.opts_out and terms.opt_out)
            return is_shielded and bool(self.devices())
        others = (t for t in self.tasks.values() if t.node == task.node and t.name != task.name)
        guests = [task, *(t for t in others if not t.terminating and self._is_guest(t))]
        taken = Counter[tuple[str, str]]()
        for guest in sorted(guests, key=self._precedence):
            worth = {key: n for key, n in self.worth(guest).items() if key[1] != SLOTS}
            strands = any(taken[key] + parts >= PARTS for key, parts in worth.items())
            if guest is task:
                break
            taken.update({} if strands else worth)
        return strands

    def devices(self) -> set[str]:
        """Those that some guarantee lists."""
        keys = (key for terms in self.policy.tenants.values() for key in terms.guarantee or ())
        return {resource for key in keys if is_device(resource := split_pool(key)[0])}

    def worth(self, task: Task) -> dict[tuple[str, str], int]:
        """By guaranteed device and other resource: the PARTS of a device that bring so much."""
        if task.node not in self.nodes or not (devices := sorted(self.devices())):
            return {}
        host = self.nodes[task.node]
        rooms = [host.allocatable]
        if any(node.allocatable != host.allocatable for node in self.nodes.values()):
            sort = self._sort(host, devices)
            rooms = [n.allocatable for n in self.nodes.values() if self._sort(n, devices) == sort]
        return {
            (device, resource): max(1, amount * PARTS // max(shares))
            for device in filter(host.allocatable.get, devices)
            for resource, amount in task.request.items()
            if not is_device(resource)
            if (shares := [Fraction(r[resource], r[device]) for r in rooms if r.get(resource)])
        }

    def _sort(self, node: Node, devices: Sequence[str]) -> object:
        """Nodes count alike if their pools are, and the first five bits of each device's share."""
        room = node.allocatable
        shares = {
            (device, resource): f"{room.get(resource, 0) // room[device]:b}"
            for device in filter(room.get, devices)
            for resource in (CPU, "memory")
        }
        pools = [self.in_pool(node.name, pool) for pool in self.policy.pools]
        return pools, {key: (bits[:5], len(bits)) for key, bits in shares.items()}

    def is_preemptible(self, task: Task) -> bool:
        terms = self.terms(task)
        return terms.preemptible and not (self.is_system(task) or (task.opts_out and terms.opt_out))

    def split(self, members: Sequence[Task]) -> tuple[list[Task], list[Task], list[Task]]:
        """Those that run, as they started; those that complete the quorum; and the rest."""
        members = sorted(members, key=self.is_preemptible)
        running = sorted((task for task in members if task.node), key=lambda t: t.started or 0)
        waiting = [task for task in members if not task.node]
        missing = max(0, self.quorum(members) - len(running))
        if sum(bool(task.nominated) for task in waiting) >= missing:
            waiting.sort(key=lambda task: not task.nominated)
        if 0 < missing < len(waiting):
            waiting.sort(key=lambda task: not self._fits_somewhere(task))
        return running, waiting[:missing], waiting[missing:]

    def _fits_somewhere(self, task: Task) -> bool:
        return any(
            all(n <= self.ceiling((NODE, name, key)) for key, n in task.request.items())
            for name in self.nodes
            if self.may_run_on(task, name)
        )

    def waiting_jobs(self) -> Iterator[list[Task]]:
        for members in self.units():
            _, core, extras = self.split(members)
            yield from filter(None, [core, *([task] for task in extras)])

    def max_runtime(self, task: Task) -> int:
        of_class = None if self.is_system(task) else self.terms(task).max_runtime
        return min(task.max_runtime or FOREVER, of_class or FOREVER)

    def first_term(self, task: Task) -> int:
        terms, runtime = self.terms(task), self.max_runtime(task)
        yields = terms.yields and self.is_preemptible(task)
        is_known = terms.max_runtime or runtime <= self.admitting(task).longest_deadline
        term = max(terms.term, terms.min_runtime) if yields else FOREVER
        return min(runtime if is_known else FOREVER, term)

    def is_service(self, task: Task) -> bool:
        return (task.service or self.is_system(task)) and self.first_term(task) == FOREVER

    def has_had_its_time(self, task: Task, now: int) -> bool:
        terms, is_owed_a_term = self.terms(task), self.admitting(task).binds_promises
        least = max(terms.min_runtime, (terms.term if is_owed_a_term else 1) * task.on_promise)
        starts = [task.started or 0]
        if task.gang and self.has_guarantees():  # Lenient: that holds only of a gang that borrows.
            mates = (t for t in self.tasks.values() if t.gang == task.gang and t.node)
            starts += (mate.started or 0 for mate in mates)
        return max(0, now - min(starts)) >= least

    def has_guarantees(self) -> bool:
        return any(terms.guarantee for terms in self.policy.tenants.values())

    def may_use_class(self, task: Task, policy: Policy | None = None) -> bool:
        """Under the current policy, unless another is given."""
        tenants = (policy or self.policy).tenants
        allowed = (tenants[name].classes for name in self.path(task, policy))
        return all(each is None or self.class_of(task, policy) in each for each in allowed)

    def inherited(self, task: Task, key: str) -> Any:
        """A key of its tenant, or of the nearest above that has it."""
        values = (getattr(self.policy.tenants[name], key) for name in self.path(task))
        return next((value for value in values if value is not None), None)

    def lends_on_terms(self) -> bool:
        """Whether more than room, limits and claims can keep a job out."""
        tenants = self.policy.tenants.values()
        return bool(self.policy.borrow_for) or any(t.lending_limit or t.borrow_for for t in tenants)

    def tenant(self, task: Task) -> str:
        return next(iter(self.path(task)), f"namespace {task.namespace}")

    def grace(self, task: Task) -> int:
        policy, most = self.admitting(task), self.terms(task).grace
        guarantees = any(terms.guarantee for terms in policy.tenants.values())
        if most is None and (guarantees or policy.bounded_pool):
            most = max(policy.reclaim_delay, _USUAL_GRACE)
        return task.grace if most is None else min(task.grace, most)

    def path(self, task: Task, policy: Policy | None = None) -> list[str]:
        """The tenant that owns a task, and all above it. Empty if the policy names none."""
        tenants = (policy or self.policy).tenants
        named = task.tenant or ""
        path = [named] if named in tenants else self._owners(task.namespace, tenants)[:1]
        while path and (parent := tenants[path[-1]].parent):
            path.append(parent)
        return path

    def _owners(self, namespace: str, tenants: Mapping[str, TenantPolicy]) -> list[str]:
        owners = [name for name in tenants if namespace in (tenants[name].namespaces or ())]
        if namespace in tenants and tenants[namespace].namespaces is None:
            owners.append(namespace)
        return owners

    def in_pool(self, node: str, pool: str) -> bool:
        return self.policy.pools[pool].items() <= self.host(node).labels.items()

    def children(self, tenant: str | None) -> list[str]:
        return [name for name, terms in self.policy.tenants.items() if terms.parent == tenant]

    def guarantee(self, tenant: str) -> Amounts:
        if (own := self.policy.tenants[tenant].guarantee) is not None:
            return own
        below = self.children(tenant)
        keys = {key for child in below for key in self.guarantee(child)}
        return {key: sum(self.guaranteed(child, key) for child in below) for key in keys}

    def guaranteed(self, tenant: str, key: str) -> int:
        own = self.guarantee(tenant)
        return own.get(key, sum(n for each, n in own.items() if split_pool(each)[0] == key))

    def capacity(self, key: str) -> int:
        nodes = filter(is_schedulable, self.nodes.values())
        return sum(self.counted(node.allocatable, key, node.name) for node in nodes)

    def postings(self, task: Task, node: str) -> Counter[Account]:
        postings = {(NODE, node, key): n for key, n in task.request.items()}
        postings |= {(QUOTA, q, key): n for q in task.quotas for key, n in task.quotas[q].items()}
        postings = {each: n for each, n in postings.items() if self.ceiling(each) < FOREVER}
        postings |= {each: self.counted(task.request, each[2], node) for each in self.limits(task)}
        return +Counter(postings)

    def limits(self, task: Task) -> Iterator[Account]:
        class_name = self.class_of(task)
        for tenant in self.path(task):
            terms = self.policy.tenants[tenant]
            yield from ((TENANT, tenant, key) for key in (*terms.limit, *terms.borrowing_limit))
            for key in terms.class_limits.get(class_name, ()):
                yield CLASS, f"{class_name} in {tenant}", key
        classes = self.policy.classes
        others = [name for name in classes if classes[name].headroom and name != class_name]
        for n in range(len(others)) if others and not self.is_system(task) else ():
            for names in combinations(others, n + 1):
                keys = sorted({key for name in names for key in classes[name].headroom})
                yield from ((HEADROOM, " and ".join(names), key) for key in keys)

    def counted(self, amounts: Amounts, key: str, node: str) -> int:
        resource, pool = split_pool(key)
        return amounts.get(resource, 0) if pool is None or self.in_pool(node, pool) else 0

    def domain(self, task: Task, label: str) -> str | None:
        return self.host(task.node or "").labels.get(label)

    def enclosed(self, task: Task) -> Iterator[tuple[list[Task], Callable[[Task], str | None]]]:
        """The bound members with which it must share a domain, and how to tell their domains."""
        mates = [mate for mate, _ in self.bound() if mate.gang == task.gang]
        if label := self.terms(task).required_topology:
            members = [each for each in self.tasks.values() if each.gang == task.gang]
            near = {m.name for m in members if not m.terminating and any(map(is_device, m.request))}
            if task.name in near or not near:
                inside = [mate for mate in mates if mate.name in near or not near]
                yield inside, partial(self.domain, label=label)
        if (pools := self.inherited(task, "pools")) and self.inherited(task, "one_pool_per_role"):
            kind = task.request, task.constraints, self.class_of(task)
            role = [m for m in mates if (m.request, m.constraints, self.class_of(m)) == kind]
            yield role, lambda m: next((p for p in pools if self.in_pool(m.node or "", p)), None)

    def used(self, tasks: Iterable[Task] | None = None) -> Counter[Account]:
        """By these tasks, or by all. One that is told to stop holds its room until it is gone."""
        used: Counter[Account] = Counter()
        for task in self.tasks.values() if tasks is None else tasks:
            used.update(self.postings(task, task.node) if task.node else ())
        return used

    def ceiling(self, account: Account) -> int:
        kind, owner, key = account
        if kind == NODE:
            known = owner in self.nodes or owner in self._lost
            room = self.host(owner).allocatable
            return room.get(key, FOREVER if key == SLOTS else 0) if known else FOREVER
        if kind == QUOTA:
            return self.base.quotas.get(owner, {}).get(key, FOREVER)
        if kind == CLASS:
            class_name, tenant = owner.split(" in ")
            return self.policy.tenants[tenant].class_limits[class_name][key]
        if kind == HEADROOM:
            kept = (self.policy.classes[name].headroom for name in owner.split(" and "))
            return max(0, self.capacity(key) - sum(amounts.get(key, 0) for amounts in kept))
        terms = self.policy.tenants[owner]
        most = self.guaranteed(owner, key) + terms.borrowing_limit.get(key, FOREVER)
        return min(most, terms.limit.get(key, FOREVER))

    def overdrawn(self, tasks: Iterable[Task], beside: Iterable[Task]) -> list[Account]:
        used, posted = self.used(beside), self.used(tasks)
        return [each for each, n in posted.items() if used[each] + n > self.ceiling(each)]

    def may_run_on(self, task: Task, name: str) -> bool:
        node, own, pool = self.nodes[name], task.constraints, self.policy.bounded_pool
        labels = {**node.labels, NODE_NAME: name}
        taints = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
        tolerations = (*own.tolerations, *granted(self.inherited(task, "tolerations") or ()))
        is_kept = bool(task.budgets) and self.terms(task).yields and self.is_preemptible(task)
        endless = (self.first_term(task) == FOREVER or is_kept) and not self.is_system(task)
        return (
            all(any(each.tolerates(taint) for each in tolerations) for taint in taints)
            and all(any(selects(s, labels) for s in each.any_of) for each in own.node_filters)
            and not (pool and endless and self.in_pool(name, pool))
        )

    def places(self, task: Task) -> list[Task]:
        """A waiting task, on each node that suits it."""
        return [replace(task, node=name) for name in self.nodes if self.may_run_on(task, name)]

    def fits(self, job: Sequence[Task], beside: Sequence[Task]) -> bool:
        clashes = (self.clash(task, other) for task in job for other in beside)
        return not self.overdrawn(job, beside) and not any(clashes)

    def clash(self, one: Task, other: Task) -> bool:
        """Over a port or an anti-affinity. Each has its node."""
        ports = set(one.constraints.host_ports).intersection(other.constraints.host_ports)
        return bool(ports and one.node == other.node) or any(
            term.tasks.matches(b.namespace, b.labels)
            and self.domain(a, term.topology_key) in {self.domain(b, term.topology_key)} - {None}
            for a, b in ((one, other), (other, one))
            for term in a.constraints.anti_affinity
        )
