"""All that a leading server knows. Only the leader's thread may touch it."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from apportion.core.explain.diagnoses import Diagnosis
from apportion.core.ledger.books import Books
from apportion.core.ledger.leader import Leader
from apportion.service.server.leader.records import (
    AttemptRecord,
    JobRecord,
    NodeRecord,
    Progress,
    RecordTable,
)
from apportion.service.server.leader.runs import Run, Runs
from apportion.service.wire.policy import GuardTrigger, PolicyVersion
from apportion.service.wire.tokens import Token

_EVICTIONS_KEPT = 1000


@dataclass(slots=True)
class AgentStatus:
    """What is known of an agent, and not worth storing."""

    heard: int
    sequence: int | None = None  # None until this leader has heard it.
    ports: tuple[int, ...] = ()
    told_to_stop: set[tuple[str, int]] = field(default_factory=set)
    duplicates: set[tuple[str, int]] = field(default_factory=set)  # Those already counted.
    drain_blocker: str = ""  # Of a drain.


class ServerState:
    def __init__(self, leader: Leader, now: int) -> None:
        self.leader, self.now = leader, now
        jobs, progress = (
            RecordTable(leader, "job", JobRecord),
            RecordTable(leader, "progress", Progress),
        )
        self.runs = Runs(jobs, progress)
        self.nodes = RecordTable(leader, "node", NodeRecord)
        self.tokens = RecordTable(leader, "token", Token)  # By hash.
        self.versions = RecordTable(leader, "policy", PolicyVersion)  # By number.
        self.lost = RecordTable(leader, "lost", int)  # When each job that a guard watches was lost.
        self._tables = (jobs, progress, self.nodes, self.tokens, self.versions, self.lost)

        self.agent_status = {name: AgentStatus(now) for name in self.nodes}
        self.hosted: dict[str, dict[str, tuple[Run, int]]] = defaultdict(dict)
        """By node and task: the run and rank of each member that may be alive."""
        for run in self.runs.started.values():
            for rank, member in enumerate(run.progress.attempts[-1].members):
                if not member.ending:
                    self.hosted[member.node][run.task(rank)] = run, rank
        evicted = [(run, a) for run in self.runs for a in run.progress.attempts if a.eviction]
        evicted.sort(key=lambda pair: pair[1].eviction.at if pair[1].eviction else 0)
        self.evictions: deque[tuple[Run, AttemptRecord]] = deque(evicted, _EVICTIONS_KEPT)

        self.diagnoses: dict[Hashable, Diagnosis] = {}  # By job's name, and by kind.
        self.short_since: dict[str, int] = {}  # Tenants that wait for what they are guaranteed.
        self.violations: list[tuple[GuardTrigger, str]] = []
        self.changed: set[str] = set()  # Jobs and nodes whose waiters are woken once it is stored.
        self.needs_cycle = True  # Whether a cycle may be needed.
        self.queue_grew = False  # Whether one is wanted, but only for jobs behind a long queue.
        self.newcomer_at = 0  # When a job last joined a short one.

    def class_of(self, run: Run) -> str:
        """The one that it names, or else its tenant's default."""
        return self.books.tenants.class_in(run.tenant, run.submission.class_name)

    @property
    def books(self) -> Books:
        return self.leader.books

    @property
    def version(self) -> PolicyVersion:
        return self.versions[str(len(self.versions))]

    @property
    def longest_hold(self) -> float:
        """For which a Sync is held open. Twice this is the most of a lease that polling wastes."""
        return min(10, self.leader.lease_seconds / 7)

    @property
    def silence(self) -> float:
        """After which an agent gets no new work, and another may take its name."""
        return max(5, 2 * self.longest_hold)

    def save(self, run: Run) -> None:
        self.runs.save(run)
        self.changed.add(run.name)
        self.needs_cycle = True

    def store(self) -> None:
        for table in self._tables:
            table.store(self.now)
