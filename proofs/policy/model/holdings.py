"""Every legal set of running work, as amounts of one resource.

A *holding* is an unknown amount: what one tenant runs of one kind of work, in one group of nodes,
held by one vertex. Rules 1, 2 and 8 bound the holdings. Nothing else does, so whatever can really
run is among the cases, and unsat is a proof.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import ceil
from typing import NamedTuple

from apportion.core.state.nodes import PARTS
from apportion.core.state.quota.accounts import NODE, SHARED, TENANT, Account
from apportion.core.state.quota.lending import private_parts
from apportion.core.state.quota.standing import beside
from apportion.core.state.work import Work
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel, eviction_allowance, is_plain
from apportion.proofs.policy.model.smt import Case, Deadline, SmtSession, call, no, plus, was_posted
from apportion.spec.model.amounts import SLOTS, is_device, split_pool
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules import preemption

_MOST_TRIMS = 12


class Obstacle(NamedTuple):
    """How work is in others' way. More of any field but the first is only worse for them."""

    permanent: bool
    lasts: bool
    sheltered: bool = False
    priority: int = 0


class HoldingClass(NamedTuple):
    kind: Obstacle
    standing: int
    group: NodeGroup


@dataclass(frozen=True, eq=False)
class Holding:
    amount: str
    owner: Tenant
    work: Work | None  # None for the private part of a guarantee, which is kept while idle.
    mate: Work | None  # Another member of its gang, by which it is more in the way.
    guarantor: Tenant
    sort: HoldingClass
    accounts: frozenset[Account]


KindOf = Callable[[Work, Work, NodeGroup], Obstacle]
"""Of work in a gang with a mate, which is the work itself if it is alone."""

Counts = Callable[[HoldingClass, int], bool]
"""Whether a sort of holding counts, at a depth of kinship."""


class Holdings:
    def __init__(
        self,
        model: PolicyModel,
        key: str,
        clock: Deadline,
        kind_of: KindOf | None = None,
    ) -> None:
        """With a pool in its `key`, work elsewhere is left out. That could only use up limits."""
        resource = split_pool(key)[0]
        self.model, self.resource, self.ask = model, resource, SmtSession(clock)
        self._clock, self._kind_of = clock, kind_of or in_the_end(model)
        self.groups = [group for group in model.groups if group.offers(key)]
        self._keys = [k for k in model.tree.guaranteed_keys if split_pool(k)[0] == resource]
        self._ceilings = {self.room(group): group.capacity[resource] for group in self.groups}
        self.variables = [*self._running()]
        self.variables += self._idle()
        self._by_account: dict[Account, list[Holding]] = defaultdict(list)
        self._held: dict[Tenant, list[Holding]] = defaultdict(list)
        self._owned: dict[Tenant, list[Holding]] = defaultdict(list)
        for holding in self.variables:
            self._owned[holding.owner].append(holding)
            self._held[holding.guarantor].append(holding)
            for account in sorted(holding.accounts):  # Z3's case follows the order of the facts.
                self._by_account[account].append(holding)
        self._totals: dict[Account, dict[Tenant, dict[HoldingClass, str]]] = {}
        # What is given later only names new unknowns, so an answer stands.
        self.always = cache(lambda fact: not self.ask.is_possible(no(fact)))
        for account, variables in self._by_account.items():
            most = self.ceiling(account) if account[0] == NODE else model.most_under(account)
            self.ask.given(was_posted(sum_of(variables), most))
        for each in self._keys or [resource]:
            for family in model.tree.root.children:
                self._within_guarantees(family, each)
        for each in self._keys:
            if permanent := self._permanent(model.tree.root, each):
                self.ask.given(was_posted(permanent, self._unpromised(each)))
        for each in model.tree.lent_keys:
            if split_pool(each)[0] == resource and _keeps_private_parts(model, each):
                self._with_private(model.tree.root, each, private_parts(model.tree, each))

    def room(self, group: NodeGroup) -> Account:
        """A group's nodes, as one account."""
        return NODE, group.nodes[0].name, self.resource

    def ceiling(self, account: Account) -> int:
        return self._ceilings[account] if account[0] == NODE else self.model.ceiling(account)

    def accounts(self, work: Work, group: NodeGroup) -> frozenset[Account]:
        return frozenset([self.room(group), *self.model.limits(work, group, self.resource)])

    def _running(self) -> Iterator[Holding]:
        model = self.model
        for group in self.groups:
            guarantors = {v for v in model.probes if model.can_hold(v, group, self.resource)}
            for owner in model.inhabited:
                self._clock.left()
                for (kind, accounts), (work, mate) in self._worst(owner, group).items():
                    for guarantor in (
                        model.tree.root,
                        *filter(guarantors.__contains__, owner.path),
                    ):
                        sort = HoldingClass(kind, guarantor.depth, group)
                        amount, other = self.ask.amount(), None if mate is work else mate
                        yield Holding(amount, owner, work, other, guarantor, sort, accounts)

    def _worst(
        self, owner: Tenant, group: NodeGroup
    ) -> dict[tuple[Obstacle, frozenset[Account]], tuple[Work, Work]]:
        """Less those for which another can stand in: as much in the way, and less limited."""
        model = self.model
        works = [w for w in model.forms(*model.probes[owner]) if not model.is_barred(w, group)]
        works.sort(
            key=lambda work: (
                is_plain(work),
                not work.may_yield,
                not work.preemptible,
                work.priority,
            )
        )
        limits = {work: self.accounts(work, group) for work in works}
        gangs = [*product(works, model.mates(owner)), *zip(works, works, strict=True)]
        found = {(self._kind_of(*gang, group), limits[gang[0]]): gang for gang in gangs}
        # Under a limit that it shares, work is also in the way of others.
        common = {
            a
            for each in limits.values()
            for a in each
            if owner.children or model.is_shared(a, owner)
        }
        return {
            (kind, accounts): gang
            for (kind, accounts), gang in found.items()
            if not any(
                (other, fewer) != (kind, accounts)
                and accounts & common <= fewer <= accounts
                and _covers(other, kind)
                for (other, fewer), (work, mate) in found.items()
                if work is mate or gang[0] is not gang[1]  # A plain case is easier to replay.
            )
        }

    def _idle(self) -> list[Holding]:
        """At the top level, running work stands in for a private part if its limits let it."""
        tree, variables = self.model.tree, []
        lasting: dict[tuple[Tenant, NodeGroup], list[Holding]] = defaultdict(list)
        for each in (each for each in self.variables if each.sort.kind.lasts):
            lasting[each.guarantor, each.sort.group].append(each)
        for key in (key for key in tree.lent_keys if split_pool(key)[0] == self.resource):
            kept = private_parts(tree, key)
            for vertex in (v for v in kept if kept[v] > sum(kept[child] for child in v.children)):
                limits = [(TENANT, v.name, key) for v in vertex.path[:-1] if key in v.limit]
                busy = {
                    group
                    for group in self.groups
                    for each in (lasting[vertex, group] if vertex.depth == 1 else ())
                    if all(self.ceiling(a) >= kept[vertex] for a in each.accounts if a[0] != NODE)
                }
                idle = [
                    Holding(
                        self.ask.amount(),
                        vertex,
                        None,
                        None,
                        vertex,
                        HoldingClass(Obstacle(False, True, True), vertex.depth, group),
                        frozenset([self.room(group), *limits]),
                    )
                    for group in self.groups
                    if group.is_open and group.counts_for(key) and group not in busy
                ]
                self.ask.given(call("fits_guarantee", 0, sum_of(idle), kept[vertex]))
                variables += idle
        return variables

    def _within_guarantees(self, vertex: Tenant, key: str) -> tuple[list[Holding], int]:
        """Bound what is held here. Returns what is held here or below, and the most that can be."""
        below = [self._within_guarantees(child, key) for child in vertex.children]
        here = [holding for holding in self._held[vertex] if holding.sort.group.counts_for(key)]
        # A private part that stands idle takes up no guarantee above its tenant's.
        variables = [*here, *(holding for each, _ in below for holding in each if holding.work)]
        own = most_held(self.model, vertex, key) if here else 0
        # Deeper seats are taken first, so children that are promised too much do get it.
        most = max(own, sum(each for _, each in below))
        if here:
            self.ask.given(call("fits_guarantee", 0, sum_of(here), vertex.guarantee.get(key, own)))
        if key in vertex.guarantee and here:
            self.ask.given(call("fits_guarantee", 0, sum_of(variables), most))
        return variables, most

    def _unpromised(self, key: str) -> int:
        """What permanent work may borrow by rule 8, or has borrowed in the dump."""
        model = self.model
        return model.state.guarantees.unpromised(model.tree.root, key) + model.overborrowed(key)

    def _with_private(self, vertex: Tenant, key: str, kept: Mapping[Tenant, int]) -> str:
        """Under a limit, each vertex counts for its use or its private part, whichever is more."""
        own = (h for h in self._owned[vertex] if h.sort.group.counts_for(key))
        below = (self._with_private(child, key, kept) for child in vertex.children)
        counted = plus([sum_of(own), *below])
        most = vertex.limit.get(key) if vertex.depth else self.model.state.nodes.capacity(key)
        if most is not None and (private := sum(kept.get(child, 0) for child in vertex.children)):
            self.ask.given(was_posted(counted, max(most, private)))
        if not kept.get(vertex):
            return counted
        more = self.ask.amount()
        self.ask.given(call(">=", more, counted), call(">=", more, kept[vertex]))
        return more

    def _permanent(self, vertex: Tenant, key: str) -> str | None:
        """The permanent work that is held at a vertex, or spills up to it."""
        guarantees = self.model.state.guarantees
        terms = [
            holding.amount
            for holding in (self._held[vertex] if guarantees.counts(vertex, key) else ())
            if holding.sort.kind.permanent and holding.sort.group.counts_for(key)
        ]
        for child in vertex.children:
            if below := self._permanent(child, key):
                spilt = self.ask.amount()
                unpromised = guarantees.unpromised(child, key)
                self.ask.given(call("spills_at_most", below, unpromised, spilt))
                terms.append(spilt)
        return plus(terms) if terms else None

    def of_others(self, account: Account, vertex: Tenant, counts: Counts) -> str:
        """What tenants outside a vertex hold on an account, by sort and depth of kinship."""
        return plus(amount for _, amount in self.others_by_sort(account, vertex, counts))

    def others_by_sort(
        self, account: Account, vertex: Tenant, counts: Counts
    ) -> Iterator[tuple[HoldingClass, str]]:
        totals, path = self.totals_on(account), (self.model.tree.root, *vertex.path)
        for common in range(vertex.depth):
            for sort, amount in totals.get(path[common], {}).items():
                own = totals.get(path[common + 1], {}).get(sort, 0)
                if amount != own and counts(sort, common):
                    yield sort, call("-", amount, own)

    def totals_on(self, account: Account) -> Mapping[Tenant, Mapping[HoldingClass, str]]:
        """For each vertex, with those below it. Named sums keep each question short."""
        if account not in self._totals:
            parts: dict[Tenant, dict[HoldingClass, list[str]]] = defaultdict(
                lambda: defaultdict(list)
            )
            for holding in self._by_account[account]:
                parts[holding.owner][holding.sort].append(holding.amount)
            totals = self._totals[account] = {}
            for vertex in (*reversed(self.model.probes), self.model.tree.root):
                for sort, terms in parts.get(vertex, {}).items():
                    name = terms[0] if len(terms) == 1 else self.ask.named(plus(terms))
                    totals.setdefault(vertex, {})[sort] = name
                    if vertex.parent:
                        parts[vertex.parent][sort].append(name)
        return self._totals[account]

    def fewest(self, facts: Iterable[str], among: list[Holding]) -> dict[Holding, int] | None:
        """A case in which only these holdings are held, and of them none that could be left out.

        If it can be, it is of no mixed gang, and of work that lasts.
        """
        facts, names = list(facts), {holding.amount: holding for holding in self.variables}

        def only(allowed: Iterable[str]) -> Case | None:
            allowed = list(allowed)
            nothing_else = call("=", plus(sorted(names.keys() - set(allowed))), 0)
            return self.ask.example([*facts, nothing_else], allowed)

        if (case := only(holding.amount for holding in among)) is None:
            return None
        lasting = [holding for holding in among if holding.sort.kind.lasts]
        alone = [[each for each in some if not each.mate] for some in (lasting, among)]
        for some in (each for each in (*alone, lasting) if each != among):
            if (plainer := only(holding.amount for holding in some)) is not None:
                case = plainer
                break
        for _, name in sorted((amount, name) for name, amount in case.items())[:_MOST_TRIMS]:
            if name in case and (smaller := only(sorted(case.keys() - {name}))) is not None:
                case = smaller
        return {names[name]: amount for name, amount in case.items()}


HoldingsOf = Callable[[str], Holdings]


def _ranks(model: PolicyModel) -> bool:
    """Elsewhere no reclaim looks at a priority, and fewer kinds make shorter questions."""
    return any(terms.reclaims == "lower" for terms in model.policy.tenants.values())


def in_the_end(model: PolicyModel) -> KindOf:
    """For a job that can wait for borrowed work to end, or to pass its `min_runtime`."""
    ranks = _ranks(model)

    def kind_of(work: Work, mate: Work, group: NodeGroup) -> Obstacle:
        lasts, priority = model.lasts(work, group), max(work.priority, mate.priority)
        permanent = work.permanent or (lasts and not mate.preemptible)
        return Obstacle(permanent, lasts, eviction_allowance(work) is not None, priority * ranks)

    return kind_of


def at_once(model: PolicyModel) -> KindOf:
    """For a job that cannot wait for work to end or to become evictable."""
    ranks = _ranks(model)

    def kind_of(work: Work, mate: Work, group: NodeGroup) -> Obstacle:
        sheltered = eviction_allowance(work) is not None or not all(
            preemption.is_evictable(each.preemptible, 0, model.protected_for(each))
            for each in (work, mate)
        )
        permanent, priority = work.permanent or mate.permanent, max(work.priority, mate.priority)
        return Obstacle(permanent, model.lasts(work, group), sheltered, priority * ranks)

    return kind_of


def _keeps_private_parts(model: PolicyModel, key: str) -> bool:
    """A binding promise outranks them, and work that ran before the policy may be in them."""
    dump = model.dump
    shared = (a for a in dump.present.ceilings if a[0] == SHARED and a[2] == key)
    is_kept = all(dump.used.get(a, 0) <= dump.present.ceiling(a) for a in shared)
    return is_kept and not model.policy.binds_promises


def _covers(one: Obstacle, other: Obstacle) -> bool:
    worse = all(a >= b for a, b in zip(one, other, strict=True))
    return worse and one.permanent == other.permanent


def sum_of(variables: Iterable[Holding]) -> str:
    return plus(holding.amount for holding in variables)


def most_held(model: PolicyModel, vertex: Tenant, key: str) -> int:
    """The most under a key that a vertex's own guarantee can hold, also where it omits the key."""
    resource = split_pool(key)[0]
    if stated := [vertex.guarantee[k] for k in (key, resource) if k in vertex.guarantee]:
        return min(stated)
    if is_device(resource):
        return vertex.promised(resource)
    sizes, bounds = model.state.guarantees.sizes(vertex), [model.everywhere(key)]
    for limit in (beside(resource, own) for own in vertex.guarantee):
        if limit in sizes:
            bounds.append(_most_beside(model, vertex, key, limit))
    return min(bounds)


def _most_beside(model: PolicyModel, vertex: Tenant, key: str, limit: str) -> int:
    """What its devices bring where they are, and all that other nodes have."""
    groups = [group for group in model.groups if group.counts_for(key)]
    shares = {g: most for g in groups for k, _, most in g.brought(vertex.guarantee) if k == limit}
    elsewhere = sum(g.capacity.get(split_pool(key)[0], 0) for g in groups if g not in shares)
    parts = model.state.guarantees.sizes(vertex)[limit]
    # Each task's parts are rounded down, and are at least one.
    tasks = min(parts, sum(n.allocatable.get(SLOTS, parts) for g in shares for n in g.nodes))
    return elsewhere + ceil(max(shares.values(), default=0) * (parts + tasks) / PARTS)
