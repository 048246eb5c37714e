"""A tenant's request for an amount, and whether others' work can keep it unmet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from apportion.core.state.quota.accounts import Account
from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.model.holdings import Counts, Holding, HoldingClass, Holdings, sum_of
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import is_plain
from apportion.proofs.policy.model.smt import call, plus, some
from apportion.proofs.policy.model.spare_room import others_leave
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules import preemption

Places = Mapping[Work, Sequence[NodeGroup]]
Route = tuple[Work, NodeGroup, frozenset[Account]]


@dataclass(frozen=True)
class WaitingJob:
    """A waiting job of a vertex. It is held by that vertex's guarantee, or by none."""

    vertex: Tenant
    guaranteed: bool
    priority: int = 0
    tenant: Tenant | None = None  # Whose rights it has, if not the vertex's own.

    def blockers(self, holdings: Holdings, account: Account) -> str:
        return holdings.of_others(account, self.vertex, self.judge(holdings))

    def case(self, holdings: Holdings, facts: list[str]) -> dict[Holding, int] | None:
        """Others' work of which the facts hold.

        If it can be, its siblings fill the guarantees above it, which would otherwise hold it.
        """
        others, filled = outsiders(holdings, self.vertex), []
        for above in () if self.guaranteed else self.vertex.path[:-1]:
            for key, most in above.guarantee.items():
                held = (h for h in others if above in h.guarantor.path and h.sort.group.offers(key))
                if split_pool(key)[0] == holdings.resource:
                    filled.append(call(">=", sum_of(held), most))
        found = holdings.fewest([*facts, *filled], others) if filled else None
        return holdings.fewest(facts, others) if found is None else found

    def judge(self, holdings: Holdings) -> Counts:
        """Only a reclaim is counted on, since a disruption budget can stop any other eviction."""
        model, vertex = holdings.model, self.vertex
        depth = vertex.depth * self.guaranteed
        job = preemption.Challenger(
            self.priority, depth, False, powers_of((self.tenant or vertex).terms)
        )

        @cache
        def stays(sort: HoldingClass, common: int) -> bool:
            listed = model.lists(vertex, sort.group, holdings.resource)
            victim = preemption.Incumbent(sort.kind.priority, sort.standing, listed)
            kin = preemption.Kinship(False, common, model.policy.priority_scope == "global")
            may_go = preemption.eviction_reason(job, victim, kin) is EvictionReason.RECLAIM
            return sort.kind.permanent or sort.kind.sheltered or not may_go

        return stays


def outsiders(holdings: Holdings, vertex: Tenant) -> list[Holding]:
    return [holding for holding in holdings.variables if vertex not in holding.owner.path]


@dataclass(frozen=True)
class Request:
    """An amount for a waiting job, in any of some classes, each on its own nodes."""

    holdings: Holdings
    waiter: WaitingJob
    places: Places
    key: str
    amount: int

    @cached_property
    def routes(self) -> list[Route]:
        """Each way to get some, with the accounts on it. Of equal ways, the strongest class's."""
        holdings, vertex, found = self.holdings, self.waiter.vertex, []
        for group in holdings.groups:
            if group.keys(vertex.guarantee, holdings.resource) or not self.waiter.guaranteed:
                works = [work for work, groups in self.places.items() if group in groups]
                works.sort(
                    key=lambda w: (
                        is_plain(w),
                        not w.may_yield,
                        w.permanent,
                        w.preempts,
                        w.priority,
                    )
                )
                ways = {holdings.accounts(work, group): work for work in works}
                found += [
                    (work, group, accounts)
                    for accounts, work in ways.items()
                    if not any(fewer < accounts for fewer in ways)
                ]
        return found

    @cached_property
    def groups(self) -> list[NodeGroup]:
        return list(dict.fromkeys(group for _, group, _ in self.routes))

    @cached_property
    def is_sure(self) -> bool:
        if self.most_alone < self.amount:
            return False
        return self.fits_whole or not self.holdings.ask.is_possible(some(self._shortfall()))

    @property
    def most_alone(self) -> int:
        """No more than this can be had, even if nothing else runs."""
        ceiling, ways = self.holdings.ceiling, [accounts for *_, accounts in self.routes]
        on_all = frozenset.intersection(*ways) if ways else ()
        return min([sum(min(map(ceiling, accounts)) for accounts in ways), *map(ceiling, on_all)])

    @cached_property
    def fits_whole(self) -> bool:
        """Enough for `is_sure`, and linear: all of it fits every limit, and the nodes together."""
        holdings, guarantee = self.holdings, self.waiter.vertex.guarantee
        ways = {group: accounts for _, group, accounts in self.routes}
        keys = (key for group in ways for key in group.keys(guarantee, holdings.resource))
        if not ways or any(guarantee[key] < self.amount for key in keys):
            return False
        limits = frozenset().union(*ways.values()).difference(map(holdings.room, ways))
        is_left = (self._is_left(self.amount, [limit]) for limit in sorted(limits))
        return all(is_left) and self.nodes_keep(self.amount)

    def nodes_keep(self, amount: int, *, is_needed: bool = True) -> bool:
        """Whether others always leave an amount of its nodes, taken together."""
        rooms = [self.holdings.room(group) for group in self.groups]
        return self._is_left(amount, rooms, is_needed=is_needed)

    def _is_left(self, amount: int, accounts: Sequence[Account], *, is_needed: bool = True) -> bool:
        return others_leave(
            self.holdings,
            amount,
            accounts,
            self.waiter.vertex,
            self._stays,
            self.key,
            is_needed=is_needed,
        )

    @cached_property
    def _stays(self) -> Counts:
        return self.waiter.judge(self.holdings)

    def _shortfall(self) -> str:
        """What is left unmet once each route in turn has given what it can."""
        holdings, vertex = self.holdings, self.waiter.vertex
        taken: dict[Account | str, list[str]] = defaultdict(list)
        lets: list[tuple[str, str]] = []
        left = str(self.amount)
        for _, group, accounts in self.routes:
            ceilings: dict[Account | str, int] = {a: holdings.ceiling(a) for a in sorted(accounts)}
            for account in sorted(accounts - taken.keys()):
                taken[account].append(holdings.of_others(account, vertex, self._stays))
            if self.waiter.guaranteed:
                ceilings |= {
                    k: vertex.guarantee[k] for k in group.keys(vertex.guarantee, holdings.resource)
                }
            part = left
            for place, ceiling in ceilings.items():
                unmet = call("unmet", plus([*taken[place], part]), part, ceiling)
                lets.append((f"part{len(lets)}", call("-", part, unmet)))
                part = lets[-1][0]
            for place in ceilings:
                taken[place].append(part)
            left = call("-", left, part)
        return "".join(f"(let (({name} {term})) " for name, term in lets) + left + ")" * len(lets)

    def case(self) -> dict[Holding, int] | None:
        """Running work that keeps it unmet, for ever if there is such."""
        return self.waiter.case(self.holdings, [some(self._shortfall())])
