"""Finds the pools, classes and tenants that a change only gives another name."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from apportion.spec.model.amounts import Amounts, split_pool
from apportion.spec.model.limits import Limits
from apportion.spec.model.policy import Policy, TenantPolicy

_Names = dict[str, str]  # The new name of each old one.
_Mark = Callable[[Policy, str], Hashable]  # What tells one from the others. None tells nothing.


class Renames(NamedTuple):
    pools: _Names
    classes: _Names
    tenants: _Names

    def apply(self, policy: Policy) -> Policy:
        """The same policy under the new names, so that only real differences are left."""
        owned = defaultdict(list)
        for namespace, owner in Limits(policy).owners.items():
            owned[owner].append(namespace)
        tenants = {
            self.tenants.get(name, name): self._tenant(terms, owned[name], name in self.tenants)
            for name, terms in policy.tenants.items()
        }
        return replace(
            policy,
            bounded_pool=_called(self.pools, policy.bounded_pool),
            pools={self.pools.get(name, name): labels for name, labels in policy.pools.items()},
            classes={
                self.classes.get(name, name): replace(terms, headroom=self._keyed(terms.headroom))
                for name, terms in policy.classes.items()
            },
            tenants=tenants,
            maintenance=tuple(
                replace(w, pool=_called(self.pools, w.pool)) for w in policy.maintenance
            ),
            expect=tuple(
                replace(
                    each,
                    tenant=_called(self.tenants, each.tenant),
                    class_name=_called(self.classes, each.class_name),
                    request=self._keyed(each.request),
                    at_most=self._keyed(each.at_most),
                    always_gets=self._keyed(each.always_gets),
                )
                for each in policy.expect
            ),
        )

    def _tenant(self, terms: TenantPolicy, owned: list[str], is_renamed: bool) -> TenantPolicy:
        return replace(
            terms,
            parent=_called(self.tenants, terms.parent),
            namespaces=tuple(owned) if is_renamed else terms.namespaces,
            guarantee=terms.guarantee and self._keyed(terms.guarantee),
            limit=self._keyed(terms.limit),
            borrowing_limit=self._keyed(terms.borrowing_limit),
            lending_limit=self._keyed(terms.lending_limit),
            classes=terms.classes and tuple(self.classes.get(c, c) for c in terms.classes),
            class_limits={
                self.classes.get(name, name): self._keyed(limits)
                for name, limits in terms.class_limits.items()
            },
            default_class=_called(self.classes, terms.default_class),
            pools=terms.pools and tuple(self.pools.get(pool, pool) for pool in terms.pools),
        )

    def _keyed(self, amounts: Amounts) -> Amounts:
        def renamed(resource: str, pool: str | None) -> str:
            return f"{resource}@{self.pools.get(pool, pool)}" if pool else resource

        return {renamed(*split_pool(key)): amount for key, amount in amounts.items()}


def find_renames(old: Policy, new: Policy, cluster_classes: Collection[str]) -> Renames:
    """A class that the cluster has outlives its entry in the policy, so it is never renamed."""
    found = Renames({}, {}, {})

    def match(kind: str, mark: _Mark, kept: Collection[str] = ()) -> bool:
        pairs = _pairs(found.apply(old), new, kind, mark, kept)
        getattr(found, kind).update(pairs)
        return bool(pairs)

    match("pools", lambda policy, name: frozenset(policy.pools[name].items()))
    match("classes", lambda policy, name: encoded(policy.classes[name]), cluster_classes)
    # Each name that is found can show that of a parent.
    while any(match("tenants", mark) for mark in (_work, _children, _terms)):
        pass
    return found


def _pairs(old: Policy, new: Policy, kind: str, mark: _Mark, kept: Collection[str]) -> _Names:
    """Those that go and come with a mark that no other such has."""

    def by_mark(policy: Policy, other: Policy) -> Mapping[Hashable, str]:
        names = defaultdict(list)
        for name in getattr(policy, kind):
            if name not in getattr(other, kind) and name not in kept:
                names[mark(policy, name)].append(name)
        return {key: each[0] for key, each in names.items() if key and len(each) == 1}

    gone, come = by_mark(old, new), by_mark(new, old)
    return {name: come[key] for key, name in gone.items() if key in come}


def _work(policy: Policy, name: str) -> Hashable:
    terms = policy.tenants[name]
    namespaces = (name,) if terms.namespaces is None else terms.namespaces
    return (frozenset(namespaces), frozenset(terms.queues)) if namespaces or terms.queues else None


def _children(policy: Policy, name: str) -> Hashable:
    return frozenset(child for child, terms in policy.tenants.items() if terms.parent == name)


def _terms(policy: Policy, name: str) -> Hashable:
    terms = policy.tenants[name]
    return encoded(terms) if replace(terms, parent=None) != TenantPolicy() else None


def encoded(terms: object) -> bytes:
    return msgspec.json.encode(terms, enc_hook=str, order="sorted")


def _called(names: _Names, name: str | None) -> str | None:
    return name and names.get(name, name)
