"""The results of `verify` that are about amounts, each as conditions on the policy's numbers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from apportion.core.state.quota.accounts import CLASS, TENANT, Account
from apportion.core.state.state import State
from apportion.proofs.policy.analysis import Side
from apportion.proofs.policy.counterexamples.workload import round_unit
from apportion.proofs.policy.mending.conditions import Conditions, is_sheltered
from apportion.proofs.policy.mending.numbers import Path
from apportion.proofs.policy.mending.terms import Term, all_of, any_of, plus
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.properties.expectations import name_for
from apportion.proofs.policy.properties.task_sizes import half_shares
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.policy import Expectation
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.verification import Result


@dataclass(frozen=True)
class Demand:
    """What one result asks under one key."""

    key: str
    holds: Callable[[Conditions], Term]
    additions: tuple[Path, ...] = ()  # Numbers that may be added for its sake.


class Demands:
    def __init__(self, model: PolicyModel, before: Side | None) -> None:
        self._model, self._before = model, before

    def of(self, result: Result) -> list[Demand]:
        """Nothing, if it is not about amounts."""
        tree = self._model.tree
        if result.property == "expect":
            stated = (e for e in self._model.policy.expect if name_for(e) == result.subject)
            return [demand for each in stated for demand in self._expected(each)]
        named = [tree.named[result.subject]] if result.subject in tree.named else []
        if result.property == Claim.FIT:
            vertices = named + [tree.root] * (result.subject == "cluster")
            wanted = (key for each in self._model.policy.expect for key in each.always_gets)
            keys = {
                k for key in (*tree.guaranteed_keys, *wanted) for k in (key, split_pool(key)[0])
            }
            return [self._fit(vertex, key) for vertex in vertices for key in sorted(keys)]
        if result.property == Claim.RECLAIMABLE:
            return [each for v in named for key in v.guarantee for each in self._reclaim(v, key)]
        if result.property == Claim.RUNNING_WORK:
            return [demand for vertex in named for demand in self._running(vertex)]
        return []

    def _fit(self, vertex: Tenant, key: str) -> Demand:
        greedy = (c for c in vertex.children if c.guarantee and key not in c.guarantee)
        limits = tuple(("tenants", child.name, "limit", key) for child in greedy)
        return Demand(key, lambda c: c.fits(vertex, key), limits)

    def _reclaim(self, vertex: Tenant, key: str) -> Iterator[Demand]:
        def holds(c: Conditions) -> Term:
            """A guarantee of nothing is no way out: the result would be gone, and not proved."""
            guarantee = c.guarantee(vertex)
            is_left = any_of(amount > 0 for amount in guarantee.values())
            return all_of([is_left, c.gets(vertex, key, guarantee[key], None)])

        yield Demand(key, holds, self._protections(vertex, key))
        yield from self._beside(vertex, key, None, lambda c: c.guarantee(vertex)[key])

    def _beside(
        self, vertex: Tenant, key: str, class_name: str | None, amount: Callable[[Conditions], Term]
    ) -> Iterator[Demand]:
        """Limits leave its devices some CPU and memory, and others cannot keep all of theirs."""
        (device, pool), tree = split_pool(key), self._model.tree
        groups = [group for group in self._model.open_groups if group.offers(key)]

        def unlimited(own: str, each: int) -> Demand:
            return Demand(
                own,
                lambda c: c.leaves(vertex, own, each * amount(c), class_name),
                self._protections(vertex, own),
            )

        def unstranded(own: str, share: Fraction, keepers: list[Tenant]) -> Demand:
            def holds(c: Conditions) -> Term:
                stranded = plus(c.stranded(keeper, key, own, share) for keeper in keepers)
                return c.gets(vertex, key, amount(c), class_name, stranded)

            return Demand(own, holds, tuple(("tenants", v.name, "limit", own) for v in keepers))

        for resource, half in half_shares(groups, device).items():
            own = f"{resource}@{pool}" if pool else resource
            yield unlimited(own, round_unit(resource, half))
            keepers = [
                other
                for other in tree.named.values()
                if vertex not in other.path and not vertex.promised(resource)
                if (is_sheltered(other) and tree.takes_work(other))
                or (other not in vertex.path and _states(other, resource, groups))
            ]
            if keepers:
                shares = (g.shares.get((device, resource)) for g in groups)
                share = min((each[0] for each in shares if each), default=Fraction(2 * half))
                yield unstranded(own, share, keepers)

    def _expected(self, expectation: Expectation) -> Iterator[Demand]:
        if expectation.tenant is None:
            return
        vertex, name = self._model.tree.named[expectation.tenant], expectation.class_name

        def capped(key: str, most: int) -> Demand:
            field = ("limit",) if name is None else ("class_limits", name)
            path = ("tenants", vertex.name, *field, key)
            return Demand(key, lambda c: c.at_most(vertex, key, most, name), (path,))

        def assured(key: str, amount: int) -> Iterator[Demand]:
            additions = self._protections(vertex, key)
            # A number that is a sum, of children's or of pools', is raised by its parts.
            is_sum = vertex.guarantee and (vertex.terms.guarantee is None or vertex.promised(key))
            if not is_sum:
                additions += (("tenants", vertex.name, "guarantee", key),)
            yield Demand(key, lambda c: c.gets(vertex, key, amount, name), additions)
            yield from self._beside(vertex, key, name, lambda _: amount)

        yield from (capped(*each) for each in expectation.at_most.items())
        for key, amount in expectation.always_gets.items():
            yield from assured(key, amount)

    def _protections(self, vertex: Tenant, key: str) -> tuple[Path, ...]:
        """A limit on any tenant outside it, and on what it lends."""
        others = (v for v in self._model.tree.named.values() if v not in vertex.path)
        limits = (("tenants", v.name, "limit", key) for v in others if vertex not in v.path)
        lent = ("tenants", vertex.name, "lending_limit", key)
        return (*limits, lent) if vertex.promised(key) else tuple(limits)

    def _running(self, vertex: Tenant) -> Iterator[Demand]:
        """What was over a limit before the change may stay as far over."""
        (held, _), (held_before, ceilings_before) = self._accounts

        def admitted(account: Account, class_name: str | None) -> Demand:
            was = held_before.get(account, 0)
            amount = held[account] - max(0, was - ceilings_before.get(account, was))
            return Demand(account[2], lambda c: c.admits(vertex, account[2], amount, class_name))

        for account in held:
            if account[:2] == (TENANT, vertex.name):
                yield admitted(account, None)
            elif account[0] == CLASS and account[1].rpartition(" in ")[2] == vertex.name:
                yield admitted(account, account[1].rpartition(" in ")[0])

    @cached_property
    def _accounts(self) -> list[tuple[Mapping[Account, int], Mapping[Account, int]]]:
        """What running work holds, and the ceilings: under the new policy, then the old."""
        now, old = self._model.dump, self._before
        states = now, State(old.cluster, old.policy, old.cluster.observed) if old else now
        return [(s.plain_accounts.held_by(s.staying), s.plain_accounts.ceilings) for s in states]


def _states(vertex: Tenant, resource: str, groups: list[NodeGroup]) -> bool:
    return any(group.keys(vertex.terms.guarantee or {}, resource) for group in groups)
