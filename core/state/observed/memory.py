"""What a leader knows that the cluster's objects do not say. It is a stored format."""

from msgspec import Struct

from apportion.spec.model.cluster import Past, Promise, Reservation

FORMAT = 1


class Attempt(Struct, frozen=True, array_like=True, gc=False):
    """What the kernel has recorded of a bound pod, as in Task."""

    started: int | None
    until: int | None = None
    on_promise: bool = False
    borrows: bool = False
    judged: int | None = None
    told: int | None = None  # By when it was told to be gone.


class Pledge(Struct, frozen=True):
    promise: Promise
    uids: dict[str, str]  # By the name of the pod.


class Unsettled(Struct):
    """A gang that is being bound or evicted, one write at a time, or that has lost a node."""

    starting: bool
    members: dict[str, str]  # The uids of those to evict, lost, or not yet known to be bound.
    deadline: int | None  # None until a lost member is gone.
    lost: bool = False
    was_split: bool = False  # It may have been partial before these evictions.


class Cooldown(Struct):
    """An eviction that holds back the pod which replaces its victim."""

    job: str
    victim: str
    at: int
    seconds: int
    gone: int  # When the victim left or, until it `has_left`, when it should.
    has_left: bool = False


class Memory(Struct, kw_only=True):
    format: int = FORMAT
    policy: str | None = None  # The text of the one in force.
    earlier_policies: tuple[str, ...] = ()  # Their fingerprints.
    promises: dict[str, Pledge] = {}  # Each stays until its pods are seen to be bound.
    reservations: dict[str, Reservation] = {}
    lanes: dict[str, int] = {}
    history: dict[str, Past] = {}
    gangs: dict[str, Unsettled] = {}
    # These go by the pod's uid.
    attempts: dict[str, Attempt] = {}
    nominated: dict[str, str] = {}
    cooldowns: dict[str, Cooldown] = {}
