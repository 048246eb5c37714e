"""A policy's amounts by their paths in its file, and the policy with some of them changed."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from apportion.proofs.policy.mending.terms import Term, least, plus
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.mend import Edit

Path = tuple[str, ...]
Terms = Mapping[str, Term]

_OF_A_TENANT = ("guarantee", "limit", "borrowing_limit", "lending_limit")


def numbers_of(policy: Policy) -> Iterator[tuple[Path, int]]:
    """Each amount that is written in it, but for those under `expect`."""
    for name, terms in policy.tenants.items():
        for field in _OF_A_TENANT:
            for key, amount in (getattr(terms, field) or {}).items():
                yield ("tenants", name, field, key), amount
        for class_name, amounts in terms.class_limits.items():
            for key, amount in amounts.items():
                yield ("tenants", name, "class_limits", class_name, key), amount
    for name, kind in policy.classes.items():
        for key, amount in kind.headroom.items():
            yield ("classes", name, "headroom", key), amount


def edited(policy: Policy, edits: Iterable[Edit]) -> Policy:
    for edit in edits:
        policy = _with(policy, edit.path, edit.after)
    return policy


def _with(holder: Term, path: Path, amount: int) -> Term:
    if not path:
        return amount
    if isinstance(holder, Struct):
        return replace(holder, **{path[0]: _with(getattr(holder, path[0]), path[1:], amount)})
    return {**(holder or {}), path[0]: _with((holder or {}).get(path[0]), path[1:], amount)}


def promised(guarantee: Terms, key: str) -> Term:
    if key in guarantee:
        return guarantee[key]
    return plus(amount for own, amount in guarantee.items() if split_pool(own)[0] == key)


class Numbers:
    """The guarantees and limits that follow from a policy in which some amounts are unknown."""

    def __init__(self, policy: Policy, unknowns: Mapping[Path, Term]) -> None:
        self._amounts: dict[Path, dict[str, Term]] = {}
        for path, term in (*numbers_of(policy), *unknowns.items()):
            self._amounts.setdefault(path[:-1], {})[path[-1]] = term
        self.guarantee, self.limit = cache(self._guarantee), cache(self._limit)

    def stated(self, vertex: Tenant, *field: str) -> Terms:
        return self._amounts.get(("tenants", vertex.name, *field), {})

    def headroom(self, class_name: str) -> Terms:
        return self._amounts.get(("classes", class_name, "headroom"), {})

    def _guarantee(self, vertex: Tenant) -> Terms:
        stated = self.stated(vertex, "guarantee")
        if stated or vertex.terms.guarantee is not None or not vertex.depth:
            return stated
        children = [self.guarantee(child) for child in vertex.children]
        keys = sorted({key for child in children for key in child})
        return {key: plus(promised(child, key) for child in children) for key in keys}

    def _limit(self, vertex: Tenant) -> Terms:
        limit = dict(self.stated(vertex, "limit"))
        for key, amount in self.stated(vertex, "borrowing_limit").items():
            most = promised(self.guarantee(vertex), key) + amount
            limit[key] = least([most, limit[key]]) if key in limit else most
        return limit
