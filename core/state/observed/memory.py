"""What a leader knows that the cluster's objects do not say. It is a stored format."""

from msgspec import Struct

from apportion.spec.model.amounts import Amounts
from apportion.spec.model.cluster import Past, Promise, Reservation, Task

FORMAT = 1


class Attempt(Struct, frozen=True, array_like=True, gc=False):
    """What the kernel has recorded of a bound pod, as in Task."""

    started: int | None
    until: int | None = None
    on_promise: bool = False
    borrows: bool = False
    judged: int | None = None
    told: int | None = None  # By when it was told to be gone.
    max_runtime: int | None = None  # The least that has been reported, unless that was lifted.


class Pledge(Struct, frozen=True):
    promise: Promise
    uids: dict[str, str]  # By the name of the pod.


class Unsettled(Struct):
    """A gang that is being bound or evicted, one write at a time."""

    starting: bool
    members: dict[str, str]  # The uids of those to evict, or not yet known to be bound.
    deadline: int | None  # None until a new leader has seen it.
    lost: bool = False  # Only in older states, where it stands for a Loss.
    was_split: bool = False  # It may have been partial before these evictions.


class Cooldown(Struct):
    """An eviction that holds back the pod which replaces its victim."""

    job: str
    victim: str
    at: int
    seconds: int
    gone: int  # When the victim left or, until it `has_left`, when it should.
    has_left: bool = False


Needs = dict[str, int]
"""A gang's minimum under "", and that of each role."""


class Loss(Struct):
    """A gang that was whole has lost a member."""

    needs: Needs | None  # As they were then. None only for the loss in an older state.
    is_final: bool = False  # A member that nothing would make again was seen to be taken away.
    shapes: list[int] = []  # Digests of what the lost members asked for.
    is_asked: bool = False  # Whether replacements wait for all that it lacks.
    deadline: int | None = None


class Claim(Struct, frozen=True):
    """A lost member's successor goes first in the queue, if it is no larger."""

    request: Amounts
    until: int | None

    def covers(self, task: Task, now: int) -> bool:
        is_open = self.until is None or now < self.until
        return is_open and all(n <= self.request.get(key, 0) for key, n in task.request.items())


class Vacancy(Struct, omit_defaults=True):
    """The place of a pod that was stopped, until a successor is bound."""

    job: str
    victim: str
    at: int
    created: int
    claim: Claim | None = None
    idle_since: int | None = None  # When that pod was gone.
    kept_for: int = 600  # From then, with no successor.


class Place(Struct, frozen=True, array_like=True, gc=False):
    """What a bound pod has inherited."""

    created: int
    claim_until: int | None = None


class Memory(Struct, kw_only=True):
    format: int = FORMAT
    policy: str | None = None  # The text of the one in force.
    earlier_policies: tuple[str, ...] = ()  # Their fingerprints.
    promises: dict[str, Pledge] = {}  # Each stays until its pods are seen to be bound.
    reservations: dict[str, Reservation] = {}
    lanes: dict[str, int] = {}
    history: dict[str, Past] = {}
    gangs: dict[str, Unsettled] = {}
    whole: dict[str, Needs] = {}  # The running gangs in which no member waits.
    losses: dict[str, Loss] = {}
    # These go by the pod's uid.
    vacancies: dict[str, Vacancy] = {}
    places: dict[str, Place] = {}
    attempts: dict[str, Attempt] = {}
    nominated: dict[str, str] = {}
    cooldowns: dict[str, Cooldown] = {}
