"""A real leader with the real solver, for stories that take time. Time starts at 0."""

from apportion.adapters.memory_store import MemoryStore
from apportion.core.alarms import alarms
from apportion.core.explain.waiting import why_waiting
from apportion.core.ledger.books import Books
from apportion.core.ledger.leader import Leader
from apportion.solver.search import propose
from apportion.spec.model.lifecycle import Phase
from support.build import node, pod, policy

NO_EXPIRY = 10**8


class Story:
    def __init__(self, text, *nodes, lease=NO_EXPIRY):
        """Without nodes, it has one of 8 GPUs."""
        self.store, self.now, self._lease = MemoryStore(), 0, lease
        self.leader = Leader(self.store, 0, lease)
        self.change_policy(text)
        for each in nodes or [node("n", 8)]:
            self.leader.change_node(0, each)

    def at(self, now):
        self.now = now
        return self

    def change_policy(self, text):
        self.leader.change_policy(self.now, policy(text))

    def change_leader(self):
        self.leader = Leader(self.store, self.now, self._lease)

    def submit(self, name, gpus=1, class_name="", **fields):
        return self.leader.submit(self.now, [pod(name, gpus, class_name=class_name, **fields)])

    def submit_gang(self, name, size, gpus=1, class_name="", spare=0, **fields):
        names = [f"{name}-{member}" for member in range(size + spare)]
        tasks = [pod(each, gpus, class_name=class_name, gang=name, **fields) for each in names]
        self.leader.submit(self.now, tasks, size)
        return names

    def start(self, name, *arguments, **fields):
        self.submit(name, *arguments, **fields)
        assert name in self.tick()

    def tick(self):
        """One pass, after which the ledger must replay to the same books. Returns what runs."""
        self.outcome = self.leader.tick(self.now, lambda state: propose(state, 60))
        assert self.outcome.refusal is None
        assert "passed_over" not in dict(alarms(self.outcome))
        books, replayed = self.leader.books, Books(self.store.read())
        for part in ("cluster", "policy", "phases", "leases", "causes"):
            assert getattr(replayed, part) == getattr(books, part)
        return self.named(Phase.RUNNING)

    def settle(self):
        """A pass whose victims go at once, and another."""
        self.tick()
        self.release(*sorted(self.named(Phase.STOPPING)))
        return self.tick()

    def release(self, *names):
        for name in names:
            assert self.leader.release(self.now, name, self.fence(name))

    def finish(self, *names, succeeded=True):
        for name in names:
            assert self.leader.finish(self.now, name, self.fence(name), succeeded=succeeded)

    def fail(self, *names):
        self.finish(*names, succeeded=False)

    def fence(self, name):
        return self.leader.books.leases[name].fence

    def task(self, name):
        return self.leader.books.tasks[name]

    def phase(self, name):
        return self.leader.books.phases[name]

    def named(self, phase):
        return {name for name, its in self.leader.books.phases.items() if its is phase}

    def reasons(self):
        """Why each job waited in the last pass."""
        return {job.name: why.reason for job, why in why_waiting(self.outcome).items()}

    def events(self, kind):
        return [event for event in self.store.read() if isinstance(event, kind)]
