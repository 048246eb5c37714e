"""What a state machine is run on, and how it says that an invariant is broken."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from apportion.core.cycle import Proposer
from apportion.core.ledger.store import LedgerStore
from apportion.core.reservations.promises import Scout
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Subject:
    cluster: Cluster  # Its nodes, classes and budgets. The machines submit the tasks.
    policy: Policy
    new_store: Callable[[], LedgerStore]
    other_policies: tuple[Policy, ...] = ()  # Those that it may be changed to.
    proposer: Proposer | None = None
    scout: Scout | None = None
    lease_seconds: int = 8
    reached: Counter[str] = field(default_factory=Counter)  # The rare states, over all runs.


class ViolationError(AssertionError):
    """Its message begins with the name of the invariant."""


def require(holds: object, invariant: str, *evidence: object) -> None:
    if not holds:
        raise ViolationError(f"{invariant}: {', '.join(map(str, evidence))}")
