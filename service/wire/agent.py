"""The agent's protocol: it says all that it holds, and hears all that it should do.

Either message may be lost or come twice. An attempt is known by its task and fence.

- The server holds a `Sync` open for up to `wait` seconds, until it has a task to start, a task to
  stop that is not yet reported as `stopping`, or a result to acknowledge. An agent with news sends
  another at once; the server then answers the older one with empty orders.
- An attempt is in every `Sync` from before its process starts until it is in `forget`. One that
  was reported, and is missing from a later `Sync`, is taken to be gone.
- `ended` means that every process of the attempt is gone. Upload its log first.
- A lease runs from when the `Sync` was *sent*. At its end the task gets SIGTERM, and `grace`
  later SIGKILL. An attempt that gets no lease in some answer keeps the one that it has.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from apportion.service.wire.common import MAX_LOG_CHUNK, MAX_WAIT, Count, Name

Text = Annotated[str, Meta(max_length=1000)]


class NodeReport(Struct, frozen=True, kw_only=True):
    name: Name
    resources: dict[str, Count]  # In the smallest units: CPU in thousandths, memory in bytes.
    labels: dict[str, str] = {}
    address: Text = "127.0.0.1"  # At which the members of a gang reach this node.
    ports: tuple[Annotated[int, Meta(ge=1, le=65535)], ...] = ()  # Some free ones, for gangs.
    pressure: Text | None = None  # Why it should get no new work.


class Ending(Struct, frozen=True, kw_only=True):
    """`exited` by itself (or could not start), was `stopped` on order, or was `lost`.

    `lost` is for a lease that lapsed, and for an agent that shut down or cannot find the result.
    """

    how: Literal["exited", "stopped", "lost"]
    exit_code: Annotated[int, Meta(ge=-255, le=255)] | None = None  # Negative for a signal.
    message: Text = ""


class Held(Struct, frozen=True, kw_only=True):
    task: Text
    fence: Count
    stopping: bool = False
    gone: bool = False  # No process is left, and `ended` will follow its log.
    checkpoints: Count = 0  # Rises whenever the task has saved its work.
    ended: Ending | None = None


class Sync(Struct, frozen=True, kw_only=True):
    """`instance` stays the same only while the agent can account for every process it started.

    So it survives a restart of the agent, but not of the machine, and no two agents share one.
    `sequence` rises with each Sync of an instance, across restarts too: CLOCK_BOOTTIME will do.
    """

    node: NodeReport
    instance: Name
    sequence: Count
    held: tuple[Held, ...] = ()
    heard: Count = 0  # The `at` of the last orders that it had before it looked at what it holds.
    wait: Annotated[float, Meta(ge=0, le=MAX_WAIT)] = 0
    leaving: bool = False  # It is shutting down: no new work, and another may take the name.


class AttemptId(Struct, frozen=True, kw_only=True):
    task: str
    fence: int


class Grant(AttemptId, frozen=True, kw_only=True):
    seconds: int


class Start(AttemptId, frozen=True, kw_only=True):
    """Sent until it is reported as held. Start it once, and only if its lease still runs."""

    seconds: int  # Its first lease.
    key: str  # Safe as a file's name. The same for each attempt and task of one run of a job.
    tenant: str
    job: str
    attempt: int
    command: tuple[str, ...]
    environment: dict[str, str] = {}
    directory: str | None = None
    request: dict[str, int] = {}
    grace: int
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0  # Among the gang's tasks on this node.
    local_world_size: int = 1
    peers: tuple[str, ...] = ()  # Addresses, by rank. The first is MASTER_ADDR.
    port: int | None = None  # MASTER_PORT.


class Stop(AttemptId, frozen=True, kw_only=True):
    """SIGTERM now, and SIGKILL after `grace`. Sent until the attempt has ended.

    An agent that does not hold the attempt reports it as `stopped`, and never starts it.
    """

    grace: int
    reason: str


class Orders(Struct, frozen=True, kw_only=True):
    leases: tuple[Grant, ...] = ()
    start: tuple[Start, ...] = ()
    stop: tuple[Stop, ...] = ()
    forget: tuple[AttemptId, ...] = ()  # Their endings are stored, or can never count.
    at: int = 0  # By the server's clock. A Sync may come late, and this tells how old it can be.


class LogUpload(Struct, frozen=True, kw_only=True):
    node: Name
    task: Text
    fence: Count
    offset: Count
    data: Annotated[bytes, Meta(max_length=MAX_LOG_CHUNK)]


class LogReceipt(Struct, frozen=True, kw_only=True):
    size: int  # What the server holds. Go on from there, even if it is less than was sent.
    full: bool = False  # It will keep no more of this log.
