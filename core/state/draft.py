"""The cluster as it will be once some jobs have started and all that leaves is gone.

A draft checks nothing; the kernel does that. Proposers keep drafts of their own.
"""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.quota.accounts import Account, Postings
from apportion.core.state.quota.standing import Located
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import Amounts, add_to, total
from apportion.spec.model.proposal import ProposedStart
from apportion.spec.model.tenants import Tenant


class Start(Struct, frozen=True):
    job: Job
    nodes: tuple[int, ...]  # One for each of the job's tasks.
    victims: tuple[Work, ...] = ()

    @property
    def tasks(self) -> Located:
        return list(zip(self.job.tasks, self.nodes, strict=True))

    def by_name(self, state: State) -> ProposedStart:
        nodes = {work.name: state.nodes.all[node].name for work, node in self.tasks}
        return ProposedStart.on(nodes, tuple(work.name for work in self.victims))


class Entry(Struct, frozen=True):
    """A start, with what it took when it was made."""

    start: Start
    postings: Postings
    guarantor: Tenant
    load: Amounts
    overborrowed: str | None


class Draft:
    def __init__(self, state: State) -> None:
        self.state = state
        self.used: dict[Account, int] = dict(state.used)
        self.neighbours = state.neighbours.copy()
        self.guarantees = state.guarantees.copy()
        self.spent: Counter[str] = Counter()  # Evictions, by disruption budget.
        self.entries: dict[Job, Entry] = {}
        self.placed: dict[Work, int] = {}
        self.gone: dict[Work, Job] = {}  # Each victim, with the job that it goes for.

    @property
    def starts(self) -> list[Start]:
        return [entry.start for entry in self.entries.values()]

    def open_to(self, work: Work) -> NodeSet:
        """The nodes on which no constraint stops an unplaced task."""
        return self.state.eligible(work) & self.state.nodes.without(
            self.neighbours.objections(work)
        )

    def push(self, start: Start) -> Entry:
        job, tasks = start.job, start.tasks
        for victim in start.victims:
            self.evict(victim, job)
        load = self.guarantees.load(tasks) if self.guarantees.keys else {}
        guarantor = (
            self.guarantees.guarantor(job.tenant, tasks, load) if load else self.guarantees.root
        )
        permanent = bool(load) and job.permanent
        overborrowed = self.guarantees.overborrowed(guarantor, load) if permanent else None
        self.guarantees.take(guarantor, load, permanent=permanent)
        if job.gang and job.is_core:
            self.guarantees.cores[job.gang.name] = guarantor, load
        postings = total([self.place(work, node) for work, node in tasks])
        entry = self.entries[job] = Entry(start, postings, guarantor, load, overborrowed)
        return entry

    def pop(self) -> Start:
        """Undo the last start."""
        job, entry = self.entries.popitem()
        for work in job.tasks:
            self.unplace(work)
        if job.gang and job.is_core:
            del self.guarantees.cores[job.gang.name]
        if entry.load:
            self.guarantees.take(entry.guarantor, entry.load, permanent=job.permanent, times=-1)
        for victim in entry.start.victims:
            self.restore(victim)
        return entry.start

    def move(self, job: Job, node: int) -> Start:
        """Shift a job of one task to a node of the same pools, keeping its turn."""
        (work,), entry = job.tasks, self.entries[job]
        self.unplace(work)
        start = Start(job, (node,), entry.start.victims)
        self.entries[job] = replace(entry, start=start, postings=self.place(work, node))
        return start

    def place(self, work: Work, node: int) -> Postings:
        self.placed[work] = node
        self.neighbours.add(work, node)
        return self._post(work, node, 1)

    def unplace(self, work: Work) -> None:
        node = self.placed.pop(work)
        self.neighbours.remove(work, node)
        self._post(work, node, -1)

    def evict(self, victim: Work, job: Job) -> None:
        self.gone[victim] = job
        self.neighbours.remove(victim, victim.node)
        self._count_running(victim, -1)

    def restore(self, victim: Work) -> None:
        del self.gone[victim]
        self.neighbours.add(victim, victim.node)
        self._count_running(victim, 1)

    def _count_running(self, work: Work, times: int) -> None:
        self._post(work, work.node, times)
        for budget in work.budgets:
            self.spent[budget] -= times
        if self.guarantees.keys:
            guarantor = self.state.guarantors[self.state.job_of[work]]
            load = self.guarantees.load([(work, work.node)])
            self.guarantees.take(guarantor, load, permanent=False, times=times)

    def _post(self, work: Work, node: int, times: int) -> Postings:
        postings = self.state.accounts.postings(work, node)
        add_to(self.used, postings, times)
        return postings
