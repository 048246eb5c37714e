"""Every theorem, in the order that `apportion prove` gives them, and the gate's in words."""

from apportion.proofs.prover.obligation import Theorem
from apportion.proofs.theorems import (
    accounts,
    attempts,
    cycles,
    debts,
    nominees,
    rates,
    reclaim,
    starvation,
    victims,
    waiting,
)

_ONE_WRITER = "The store takes one leader's writes at a time, and gives them back as they were."
_OBEYED = (
    "A task runs only once its start has been stored, and is reported gone only when it is.",
    "What else binds tasks, and each change of a node or a limit, is reported to the gate.",
    _ONE_WRITER,
)
_OVER = "What others do can leave it over, and then no decision raises its use."

QUOTA = Theorem(
    "quota-never-exceeded",
    "No decision takes a tenant, at any vertex of the tree, or a ResourceQuota past its limit. "
    f"{_OVER} Use is the sum of the bound tasks' postings, and each posts to every limit above it.",
    _OBEYED,
    topic="accounts",
)
CAPACITY = Theorem(
    "capacity-never-exceeded",
    "No decision takes a node past what it has. A stopping task counts until it is really gone. "
    f"{_OVER} A batch that is refused changes nothing.",
    _OBEYED,
    topic="accounts",
)
SINGLE_HOLDER = Theorem(
    "single-lease-holder",
    "Two attempts of a task are never alive at once. Fences only rise, and a result counts once, "
    "under the current fence; that much needs none of the assumptions but the last.",
    (
        "Over any span, the leader's clock gains at most a tenth, and a second, on a holder's. "
        "Neither runs backwards.",
        "A holder runs a task only on a granted renewal, and its watchdog has killed the task by "
        "the lease and the grace after that request was sent.",
        "A task is reported gone only when it is, and that fence never runs again.",
        "No leader has a shorter lease, and no task a shorter grace, than a live holder was told.",
        _ONE_WRITER,
    ),
    topic="leases",
)
PROMISED_ROOM = Theorem(
    "promised-room-is-kept",
    "Wherever a promise falls due, no pass adds to an account that is then promised and overfull. "
    "A booking that the pass lengthens is judged at its old end.",
    ("The kernel tells the gate which promises still stand, and when their bookings end.",),
    topic="promises",
)

THEOREMS = (
    QUOTA,
    CAPACITY,
    SINGLE_HOLDER,
    PROMISED_ROOM,
    starvation.NO_STARVATION,
    waiting.BOUNDED_WAIT,
    cycles.NO_CYCLE,
    nominees.EVICTOR_STARTS,
    reclaim.GUARANTEE_IS_KEPT,
    victims.GUARANTEE_IS_SAFE,
    victims.GANG,
    victims.LEGAL_VICTIMS,
    victims.RIGHTS,
    accounts.NO_WASTE,
    accounts.LEASE_RETURNS,
    rates.RATES,
    rates.QUEUE,
    attempts.ATTEMPTS,
    attempts.RESTS,
    debts.LOANS,
    debts.MEAN_USE,
)
