"""Promises as accounts, so that one check guards the present and the future alike.

Booked use rises only where a promise begins. So each account gets a *claim* for each such
instant: a second account with the same ceiling, to which go the bookings that cover that instant.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from apportion.core.state.bookings import Bookings
from apportion.core.state.quota.accounts import Account, Accounts, Postings
from apportion.core.state.work import Work
from apportion.spec.model.amounts import total
from apportion.spec.rules import reservations


def is_claim(account: Account) -> bool:
    return "@" in account[0]


def claimed(account: Account) -> Account:
    """The account that a claim is on; or any other account, as it is."""
    return account[0].partition("@")[0], account[1], account[2]


def _claim(account: Account, instant: int) -> Account:
    return f"{account[0]}@{instant}", account[1], account[2]


class ClaimedAccounts(Accounts):
    def __init__(
        self,
        present: Accounts,
        plain: Accounts,
        bookings: Bookings,
        promised: Sequence[tuple[Work, int, int]],
    ) -> None:
        """Each of `promised` is a task, its node and the time at which it is due.

        `present` may have limits that do not last. Only those of `plain` are booked ahead.
        """
        super().__init__(present.nodes, present.ceilings, present.headrooms, present.slices)
        self._plain, self._bookings = plain, bookings
        self._instants: dict[Account, dict[int, None]] = defaultdict(dict)
        self._postings: dict[tuple[Work, int], Postings] = {}
        self.claimants: dict[Account, Work] = {}
        for work, node, due in promised:
            for account in plain.postings(work, node):
                self._instants[account][due] = None
                self.claimants[_claim(account, due)] = work
        self.instants = sorted({due for _, _, due in promised})
        self._own = {
            work: dict(self.claims(work, node, due, bookings.end_if_promised(work, due)))
            for work, node, due in promised
        }

    def booked(self, holding: Callable[[Account], Iterable[tuple[Work, int]]]) -> Postings:
        """What the promises hold of the claims, and the running tasks that outlast them."""
        held = total(self._own.values())
        for account, instants in self._instants.items():
            running = (each for each in holding(account) if not each[0].task.terminating)
            ends = [(self._bookings.end(work), amount) for work, amount in running]
            for instant in instants:
                level = sum(n for until, n in ends if reservations.outlasts(until, instant))
                held[_claim(account, instant)] += level
        return held

    def ceiling(self, account: Account) -> int:
        return self.ceilings.get(claimed(account), 0)

    def claims(
        self, work: Work, node: int, begin: int, until: int
    ) -> Iterator[tuple[Account, int]]:
        for account, amount in self._plain.postings(work, node).items():
            for instant in self._instants.get(account, ()):
                if begin <= instant and reservations.outlasts(until, instant):
                    yield _claim(account, instant), amount

    def holdings(self, work: Work) -> Postings:
        return self.postings(work, work.node)

    def postings(self, work: Work, node: int) -> Postings:
        """A promised task that starts early is not charged for what its promise already holds."""
        if (postings := self._postings.get((work, node))) is None:
            postings = super().postings(work, node)
            if not self._instants.keys().isdisjoint(postings):
                own: Postings = self._own.get(work, {})
                claims = self.claims(work, node, self.instants[0], self._bookings.end(work))
                postings = {**postings, **{claim: n for claim, n in claims if claim not in own}}
            self._postings[work, node] = postings
        return postings
