"""Whether others' work can leave one job no place, under a limit or on the nodes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from apportion.core.state.quota.accounts import Account
from apportion.core.state.work import Work
from apportion.proofs.policy.model.holdings import Holding, Holdings, HoldingsOf
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.requests import WaitingJob
from apportion.proofs.policy.model.smt import call, no, plus
from apportion.spec.model.amounts import SLOTS, Amounts
from apportion.spec.model.cluster import Node


@dataclass(frozen=True)
class Obstruction:
    """Others' work that may leave the job no place."""

    holdings: Holdings
    case: dict[Holding, int]
    on_nodes: bool


class JobRoom:
    def __init__(
        self, model: PolicyModel, holdings_of: HoldingsOf, work: Work, request: Amounts, tasks: int
    ) -> None:
        self._model, self._holdings_of = model, holdings_of
        self._work, self._request, self._tasks = work, request, tasks

    def obstructions(self, waiter: WaitingJob, groups: list[NodeGroup]) -> Iterator[Obstruction]:
        spare = sum(self.fit(node) for group in groups for node in group.nodes) - self._tasks
        for resource in {**self._request, SLOTS: 1}:
            accounts = {a for g in groups for a in self._model.limits(self._work, g, resource)}
            for account in sorted(accounts):
                holdings = self._holdings_of(resource)
                case = waiter.case(holdings, [self._full(waiter, holdings, account)])
                if case is not None:
                    yield Obstruction(holdings, case, on_nodes=False)
        spoilt = {r: self._spoilt(waiter, groups, r) for r in self._request}
        if spare < 0 or sum(self._most(r, *each, spare + 1) for r, each in spoilt.items()) > spare:
            for resource, (facts, places) in spoilt.items():
                holdings, enough = self._holdings_of(resource), call(">", places, spare)
                case = waiter.case(holdings, [*facts, enough])
                yield Obstruction(holdings, case or {}, on_nodes=True)

    def _full(self, waiter: WaitingJob, holdings: Holdings, account: Account) -> str:
        amount, blockers = (
            self._request.get(holdings.resource, 1),
            waiter.blockers(holdings, account),
        )
        return no(call("may_post", blockers, amount * self._tasks, holdings.ceiling(account)))

    def fit(self, node: Node) -> int:
        fits = [node.allocatable.get(r, 0) // amount for r, amount in self._request.items()]
        return min([*fits, node.allocatable.get(SLOTS, self._tasks)])

    def _spoilt(
        self, waiter: WaitingJob, groups: list[NodeGroup], resource: str
    ) -> tuple[list[str], str]:
        """How many places for a task the blockers can spoil, by taking one resource."""
        holdings, amount = self._holdings_of(resource), self._request[resource]
        facts: list[str] = []
        places: list[str] = []
        for group in (group for group in groups if group in holdings.groups):
            costs: list[str] = []
            kinds = Counter((self.fit(n), n.allocatable.get(resource, 0)) for n in group.nodes)
            for (fit, size), count in ((kind, n) for kind, n in kinds.items() if kind[0]):
                # A node's first place goes with what is left over; each further one costs a task.
                first, further = holdings.ask.amount(), holdings.ask.amount()
                facts += call("<=", first, count), call("<=", further, call("*", fit - 1, first))
                costs += call("*", size - fit * amount + 1, first), call("*", amount, further)
                places += first, further
            facts.append(call("<=", plus(costs), waiter.blockers(holdings, holdings.room(group))))
        return facts, plus(places)

    def _most(self, resource: str, facts: list[str], places: str, enough: int) -> int:
        low, high = 0, enough
        while low < high:
            middle = (low + high + 1) // 2
            possible = self._holdings_of(resource).ask.is_possible(
                *facts, call(">=", places, middle)
            )
            low, high = (middle, high) if possible else (low, middle - 1)
        return low
