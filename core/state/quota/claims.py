"""Promises and reservations as accounts, so that one check guards the present and the future alike.

Booked use rises only where a promise begins. So each account gets a *claim* for each such
instant: a second account with the same ceiling, to which go the bookings that cover that instant.
A reservation has no instant. It gets a claim of its own, to which every booking goes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from copy import copy

from apportion.core.state.bookings import Bookings
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import Account, Accounts, Postings
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to, total
from apportion.spec.rules import reservations

_NOBODY: Set[Job] = frozenset()


def is_claim(account: Account) -> bool:
    return "@" in account[0]


def claimed(account: Account) -> Account:
    """The account that a claim is on; or any other account, as it is."""
    return account[0].partition("@")[0], account[1], account[2]


def _claim(account: Account, when: int | str) -> Account:
    return f"{account[0]}@{when}", account[1], account[2]


class ClaimedAccounts(Accounts):
    def __init__(
        self,
        present: Accounts,
        plain: Accounts,
        bookings: Bookings,
        promised: Sequence[tuple[Job, Work, int, int]],
        reserved: Mapping[Job, Postings],
    ) -> None:
        """Each of `promised` is a job, one of its tasks, the node and the time at which it is due.

        `present` may have limits that do not last. Only those of `plain` are booked ahead.
        Each of `reserved` is behind those before it.
        """
        super().__init__(present.nodes, present.ceilings, present.headrooms, present.slices)
        self._plain, self._bookings = plain, bookings
        self._instants: dict[Account, dict[int, None]] = defaultdict(dict)
        self._postings: dict[tuple[Work, int], Postings] = {}
        self._passes: Mapping[Work, Set[Job]] = {}
        self.claimants: dict[Account, dict[Job, None]] = defaultdict(dict)
        for job, work, node, due in promised:
            for account in plain.postings(work, node):
                self._instants[account][due] = None
                self.claimants[_claim(account, due)][job] = None
        self.instants = sorted({due for *_, due in promised})
        self._own = {
            work: dict(self.claims(work, node, due, bookings.end_if_promised(work, due)))
            for _, work, node, due in promised
        }
        self._reserved: dict[Account, dict[Account, int]] = defaultdict(dict)
        ahead: dict[Account, int] = {}
        for place, (job, postings) in enumerate(reserved.items()):
            add_to(ahead, postings)
            for account in postings:
                self._reserved[account][claim := _claim(account, f"#{place}")] = ahead[account]
                self.claimants[claim][job] = None

    def passed_by(self, passes: Mapping[Work, Set[Job]]) -> "ClaimedAccounts":
        """The same, but that each of these tasks need not heed the claims of those jobs."""
        twin = copy(self)
        twin._passes, twin._postings = passes, {}
        return twin

    def booked(
        self, used: Postings, holding: Callable[[Account], Iterable[tuple[Work, int]]]
    ) -> Postings:
        """What the claimants hold of the claims, and the running tasks that are in their way."""
        held = total(self._own.values())
        for account, instants in self._instants.items():
            running = (each for each in holding(account) if not each[0].task.terminating)
            ends = [(self._bookings.end(work), amount) for work, amount in running]
            for instant in instants:
                level = sum(n for until, n in ends if reservations.outlasts(until, instant))
                held[_claim(account, instant)] += level
        for account, claims in self._reserved.items():
            for claim, amount in claims.items():
                held[claim] = reservations.reserved_level(used.get(account, 0), amount)
        return held

    def ceiling(self, account: Account) -> int:
        return self.ceilings.get(claimed(account), 0)

    def claims(
        self, work: Work, node: int, begin: int, until: int
    ) -> Iterator[tuple[Account, int]]:
        """What a booking posts to the promises that it must heed."""
        for account, amount in self._plain.postings(work, node).items():
            for instant in self._instants.get(account, ()):
                covers = begin <= instant and reservations.outlasts(until, instant)
                if covers and self._heeds(work, claim := _claim(account, instant)):
                    yield claim, amount

    def charged(self, work: Work, node: int, begin: int, until: int) -> Postings:
        """A promised task that starts early is not charged for what its promise already holds."""
        own: Postings = self._own.get(work, {})
        return {claim: n for claim, n in self.claims(work, node, begin, until) if claim not in own}

    def _heeds(self, work: Work, claim: Account) -> bool:
        return not self.claimants[claim].keys() <= self._passes.get(work, _NOBODY)

    def holdings(self, work: Work) -> Postings:
        return self.postings(work, work.node)

    def postings(self, work: Work, node: int) -> Postings:
        if (postings := self._postings.get((work, node))) is None:
            postings = plain = super().postings(work, node)
            if not self._instants.keys().isdisjoint(plain):
                claims = self.charged(work, node, self.instants[0], self._bookings.end(work))
                postings = {**plain, **claims}
            if not self._reserved.keys().isdisjoint(plain):
                postings = dict(postings)
                for account, amount in plain.items():
                    for claim in self._reserved.get(account, ()):
                        if self._heeds(work, claim):
                            postings[claim] = amount
            self._postings[work, node] = postings
        return postings
