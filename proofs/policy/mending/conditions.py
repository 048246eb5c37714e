"""What each property of amounts asks of a policy's numbers, in closed form.

These conditions only propose an edit, and the verifier decides it. So an error here can cost an
edit, or make it larger than it need be, but cannot make it wrong.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache

from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.mending.numbers import Numbers, Terms, promised
from apportion.proofs.policy.mending.terms import (
    Term,
    all_of,
    any_of,
    apply,
    choose,
    divided_up,
    greatest,
    least,
    plus,
)
from apportion.proofs.policy.model import taints
from apportion.proofs.policy.model.holdings import most_held
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel, eviction_allowance
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules.capacity import may_post, spill
from apportion.spec.rules.preemption import fits_guarantee

Which = Callable[[Work], bool]
Capacity = Callable[[str], int]  # What guarantees must fit, under a key.

UNLIMITED = 10**200  # Above any quantity that a file can hold.


class Conditions:
    def __init__(self, model: PolicyModel, numbers: Numbers, after_loss: Capacity) -> None:
        self._model, self._numbers, self._after_loss = model, numbers, after_loss
        self._inhabited = set(model.inhabited)
        self._most, self._owed = cache(self._find_most), cache(self._find_owed)
        self._kept, self._groups = cache(self._find_kept), cache(self._find_groups)

    def fits(self, vertex: Tenant, key: str) -> Term:
        """`guarantees-fit`, for one key."""
        limit, owed = self._numbers.limit(vertex), self._owed(vertex, key)
        facts = [apply(may_post, 0, owed, most) for most in _bearing(limit, key)]
        given = plus(self._owed(child, key) for child in vertex.children)

        def taken(child: Tenant) -> Term:
            """More than it is owed, if its guarantee omits the key and another's lists it."""
            own, guarantee = self._owed(child, key), self._numbers.guarantee(child)
            if key in guarantee or key not in self._model.tree.guaranteed_keys:
                return own
            return choose(own < given, greatest(own, self._most(child, key)), own)

        total = plus(map(taken, vertex.children))
        return all_of([*facts, apply(may_post, 0, total, self._room(vertex, key))])

    def gets(
        self, vertex: Tenant, key: str, amount: Term, class_name: str | None, stranded: Term = 0
    ) -> Term:
        """`guarantee-reclaimable` and `always_gets`: by its guarantee, or by what others leave."""
        is_private = apply(fits_guarantee, stranded, amount, self._private(vertex, key))
        ways = [amount == 0]
        for work in self._askers(vertex, class_name):
            if self._room_for(work, key):
                room = self._room_for(work, key) - stranded
                ways.append(self._reclaims(work, key, amount, stranded))
                ways.append(all_of([is_private, *self._has_room(work, key, amount, None, room)]))
                ways.append(all_of(self._has_room(work, key, amount, _all, room)))
        return any_of(ways)

    def stranded(self, keeper: Tenant, key: str, beside: str, share: Fraction) -> Term:
        """The devices whose CPU or memory a tenant can keep, beyond those that it can keep too."""

        def most(own: str) -> Term:
            bounds = [n for vertex in keeper.path for n in self._ceilings(vertex, own, None)]
            if not is_sheltered(keeper):
                bounds.append(self._most(keeper, own))
            return least([self._capacity(own), *bounds])

        return apply(spill, divided_up(most(beside), share), most(key))

    def leaves(self, vertex: Tenant, key: str, amount: Term, class_name: str | None) -> Term:
        """Limits leave it the CPU or memory without which its devices are of no use."""
        return any_of(
            all_of(self._has_room(work, key, amount, _staying(work), None))
            for work in self._askers(vertex, class_name)
        )

    def at_most(self, vertex: Tenant, key: str, most: int, class_name: str | None) -> Term:
        def counts(work: Work) -> bool:
            return class_name in (None, work.class_name)

        def held(below: Tenant) -> Term:
            amount = plus([self._own(below, key, counts), *map(held, below.children)])
            return least([amount, *self._ceilings(below, key, class_name)])

        above = (each for v in vertex.path[:-1] for each in self._ceilings(v, key, class_name))
        return apply(may_post, 0, least([held(vertex), self._model.everywhere(key), *above]), most)

    def admits(self, vertex: Tenant, key: str, held: int, class_name: str | None) -> Term:
        """`running-work-within-limits`, for one limit."""
        numbers = self._numbers
        if class_name is None:
            return apply(may_post, 0, held, numbers.limit(vertex)[key])
        return apply(may_post, 0, held, numbers.stated(vertex, "class_limits", class_name)[key])

    def guarantee(self, vertex: Tenant) -> Terms:
        return self._numbers.guarantee(vertex)

    def _reclaims(self, work: Work, key: str, amount: Term, stranded: Term) -> Term:
        guarantee, parts = self.guarantee(work.tenant), {key: amount}
        facts = [apply(fits_guarantee, 0, amount, self._within(guarantee, key, 0))]
        if key not in guarantee:  # A guarantee on pools is taken back only there.
            parts |= {k: least([amount, n]) for k, n in guarantee.items() if _lists([k], key)}
        for own, part in parts.items():
            room = self._room_for(work, own) - stranded
            facts += self._has_room(work, own, part, _staying(work), room)
        return all_of(facts)

    def _askers(self, vertex: Tenant, class_name: str | None) -> list[Work]:
        works = [w for w in self._model.probes[vertex] if class_name in (None, w.class_name)]
        return [work for work in works if work.priority < SYSTEM_CRITICAL] or works

    def _room_for(self, work: Work, key: str) -> int:
        """What the nodes have on which it may run."""
        model, keys = self._model, [key, *work.tenant.guarantee]
        tolerated = taints.stated(model, keys) | taints.unavoidable(model, keys)
        return sum(
            group.capacity[split_pool(key)[0]]
            for group in self._groups(key)
            if not (model.is_barred(work, group) or taints.against(work, group, tolerated))
        )

    def _has_room(
        self, work: Work, key: str, amount: Term, stays: Which | None, room: Term | None
    ) -> Iterator[Term]:
        """Under each limit on the way to the root, beside what others can keep there.

        With no `stays`, the amount is private, and only others' private parts compete with it.
        With no `room`, the nodes are not asked.
        """
        vertex, numbers = work.tenant, self._numbers
        for ceiling in self._ceilings(vertex, key, work.class_name):
            yield apply(may_post, 0, amount, ceiling)
        kept: Term = 0
        permanent: Term = 0
        spare: Term = 0
        while parent := vertex.parent:
            others = [child for child in parent.children if child is not vertex]
            if stays is None:
                kept = kept + plus(self._private(other, key) for other in others)
            else:
                here, more = (
                    plus([self._own(parent, key, s), *(self._kept(o, key, s) for o in others)])
                    for s in (stays, _or_permanent(stays))
                )
                kept, permanent = kept + here, permanent + more - here
                spare = spare + choose(permanent > 0, self._unpromised(parent, key), 0)
            ceilings = self._ceilings(parent, key, work.class_name)
            if not parent.depth and room is not None:
                rivals = (name for name in self._model.policy.classes if name != work.class_name)
                left = plus(n for name in rivals for n in _bearing(numbers.headroom(name), key))
                ceilings = [room, self._capacity(key) - left]
            for ceiling in ceilings:
                yield apply(may_post, kept + least([permanent, spare]), amount, ceiling)
            vertex = parent

    def _unpromised(self, vertex: Tenant, key: str) -> Term:
        """What permanent work may borrow there, by rule 8."""
        own = promised(self.guarantee(vertex), key) if vertex.depth else self._capacity(key)
        return apply(spill, own, plus(promised(self.guarantee(c), key) for c in vertex.children))

    def _private(self, vertex: Tenant, key: str) -> Term:
        lends = self._numbers.stated(vertex, "lending_limit")
        own = apply(spill, promised(self.guarantee(vertex), key), lends[key]) if key in lends else 0
        return greatest(own, plus(self._private(child, key) for child in vertex.children))

    def _find_kept(self, vertex: Tenant, key: str, stays: Which) -> Term:
        """What work at or below a vertex can hold against a reclaim from outside it."""
        below = plus(self._most(child, key) for child in vertex.children)
        parts = [apply(spill, self._most(vertex, key), below), self._own(vertex, key, stays)]
        parts += (self._kept(child, key, stays) for child in vertex.children)
        return least([plus(parts), self._capacity(key), *self._ceilings(vertex, key, None)])

    def _own(self, vertex: Tenant, key: str, which: Which) -> Term:
        """What some of a vertex's own work can hold, as far as nodes and class limits go."""
        probes = self._model.probes[vertex] if vertex in self._inhabited else ()
        works = list(filter(which, self._model.forms(*probes)))

        def of_class(name: str) -> Term:
            limits = (self._numbers.stated(v, "class_limits", name) for v in vertex.path)
            return least([reach, *(self._within(each, key, UNLIMITED) for each in limits)])

        reach = self._reach(works, key)
        return least([reach, plus(map(of_class, sorted({work.class_name for work in works})))])

    def _reach(self, works: Sequence[Work], key: str) -> int:
        model, groups = self._model, [group for group in self._model.groups if group.offers(key)]
        open_to = (g for g in groups if not all(model.is_barred(work, g) for work in works))
        return sum(group.capacity[split_pool(key)[0]] for group in open_to)

    def _ceilings(self, vertex: Tenant, key: str, class_name: str | None) -> list[Term]:
        limits = [self._numbers.limit(vertex)]
        if class_name is not None:
            limits.append(self._numbers.stated(vertex, "class_limits", class_name))
        return [self._within(limit, key, UNLIMITED) for limit in limits if limit]

    def _within(self, amounts: Terms, key: str, omitted: int) -> Term:
        """The most under a key that these amounts allow, be they for it, its resource or pools."""
        resource = split_pool(key)[0]
        listed = [group.keys(amounts, resource) for group in self._groups(key)]
        if {each for keys in listed for each in keys} <= {key, resource}:
            return least(_bearing(amounts, key) or [omitted])
        parts = (
            least([group.capacity[resource], *([amounts[k] for k in keys] or [omitted])])
            for group, keys in zip(self._groups(key), listed, strict=True)
        )
        each_once = [plus(amounts[k] for k in sorted({k for keys in listed for k in keys}))]
        return least([plus(parts), *_bearing(amounts, key), *each_once * all(listed)])

    def _find_owed(self, vertex: Tenant, key: str) -> Term:
        if _lists(guarantee := self._numbers.guarantee(vertex), key):
            return promised(guarantee, key)
        return plus(self._owed(child, key) for child in vertex.children)

    def _find_most(self, vertex: Tenant, key: str) -> Term:
        """What its guarantee can hold, or those below it, also where they omit the key."""
        model, guarantee, resource = self._model, self.guarantee(vertex), split_pool(key)[0]
        if key in guarantee:
            return guarantee[key]
        groups = [g for g in self._groups(key) if model.can_hold(vertex, g, resource)]
        own = [sum(group.capacity[resource] for group in groups)]
        if is_device(resource) or resource in guarantee:
            own.append(self._within(guarantee, key, 0))
        else:
            own.append(most_held(model, vertex, key))
        most = greatest(least(own), plus(self._most(child, key) for child in vertex.children))
        return least([most, *self._ceilings(vertex, key, None)])

    def _room(self, vertex: Tenant, key: str) -> Term:
        """The guarantee that covers a vertex's children, or else what the nodes have."""
        resource = split_pool(key)[0]
        for guarantee in map(self.guarantee, reversed(vertex.path)):
            if _lists(guarantee, key):
                return promised(guarantee, key)
            if guarantee and is_device(resource) and not _lists(guarantee, resource):
                return 0
        return self._after_loss(key)

    def _find_groups(self, key: str) -> list[NodeGroup]:
        return [group for group in self._model.open_groups if group.offers(key)]

    def _capacity(self, key: str) -> int:
        return self._model.state.nodes.capacity(key)


def is_sheltered(vertex: Tenant) -> bool:
    return any(above.terms.eviction_budget for above in vertex.path)


def _lists(keys: Iterable[str], key: str) -> bool:
    return any(key in (own, split_pool(own)[0]) for own in keys)


def _bearing(amounts: Terms, key: str) -> list[Term]:
    """Those that count all that is under a key."""
    return [amounts[each] for each in sorted({key, split_pool(key)[0]}) if each in amounts]


def _all(_: Work) -> bool:
    return True


def _staying(work: Work) -> Which:
    """The borrowers that such a job cannot count on reclaiming from, permanent ones aside."""
    powers = powers_of(work.tenant.terms)
    if not powers.reclaims:
        return _staying_from(-UNLIMITED)
    return _staying_from(UNLIMITED if powers.reclaims_any else work.priority)


@cache
def _staying_from(priority: int) -> Which:
    return lambda work: (
        not work.permanent and (work.priority >= priority or eviction_allowance(work) is not None)
    )


@cache
def _or_permanent(which: Which) -> Which:
    return lambda work: work.permanent or which(work)
