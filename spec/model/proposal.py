"""What a proposer hands to the kernel, and how the kernel says no."""

from collections.abc import Mapping
from enum import IntEnum

from msgspec import Struct


class Allocation(Struct, frozen=True, gc=False):
    """What one task is given. Devices are counted and not named, so the node says it all."""

    node: str


class ProposedStart(Struct, frozen=True):
    """One whole job: the allocation of each of its tasks, and the tasks evicted for it."""

    allocations: Mapping[str, Allocation]
    victims: tuple[str, ...] = ()

    @staticmethod
    def on(nodes: Mapping[str, str], victims: tuple[str, ...] = ()) -> "ProposedStart":
        return ProposedStart({task: Allocation(node) for task, node in nodes.items()}, victims)

    @property
    def nodes(self) -> dict[str, str]:
        return {task: allocation.node for task, allocation in self.allocations.items()}


class Proposal(Struct, frozen=True):
    """The kernel checks `starts`. It cannot check the two claims, and only reports them."""

    starts: tuple[ProposedStart, ...] = ()
    optimal: bool = False
    victims_lower_bound: int = 0


class Offer(Struct, frozen=True):
    """A time and a place that a job could be promised."""

    due: int
    nodes: Mapping[str, str]


class Code(IntEnum):
    """Why a proposal was refused. Once released, a number keeps its meaning.

    Names come first (1x), then each start in turn (2x, 3x), then the plan as a whole (4x).
    Within each of those, the lowest code wins. Only the gate gives 5x.
    """

    UNKNOWN_TASK = 10
    UNKNOWN_NODE = 11
    PARTIAL_GANG = 12
    NAMED_TWICE = 13
    VICTIM_NOT_RUNNING = 14

    NOT_READY = 20
    CLASS_FORBIDDEN = 21
    NODE_RULED_OUT = 22
    AFFINITY_UNMET = 23
    SPREAD_EXCEEDED = 24
    BORROWS_FOR_GOOD = 25
    ENDLESS_IN_BOUNDED_POOL = 26
    UNDER_MAINTENANCE = 29
    VICTIM_PROTECTED = 30
    VICTIM_NOT_OUTRANKED = 31
    BUDGET_EXCEEDED = 32
    GANG_BROKEN = 33

    NODE_FULL = 40
    LIMIT_EXCEEDED = 41
    CLASH = 42
    ROOM_HELD = 43
    ROOM_PROMISED = 44
    VICTIM_NOT_NEEDED = 45

    LEASE_TAKEN = 50
    NOT_HOLDER = 51
    LEASE_NOT_EXPIRED = 52
    MIXED_BATCH = 53


class Refusal(Struct, frozen=True):
    code: Code
    task: str  # The task of the proposal that is at fault.
    detail: str = ""
