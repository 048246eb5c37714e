"""The nodes that holds and promises close to a task, as a draft fills."""

from collections.abc import Hashable, Mapping

from apportion.core.commit.holds import Hold, holds_of
from apportion.core.state.draft import Draft, Entry
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.quota.accounts import NODE, Account
from apportion.core.state.quota.claims import claimed, is_claim
from apportion.core.state.work import Work
from apportion.solver.problem.node_arrays import NodeArrays, fits


class Reserved:
    def __init__(
        self, draft: Draft, arrays: NodeArrays, arrivals: Mapping[int, Mapping[Job, None]]
    ) -> None:
        self._draft, self._arrays, self._arrivals = draft, arrays, arrivals
        state = self._state = draft.state
        self._holds = holds_of(state).guarantees
        promises = (promise for job, promise in state.promises.items() if job not in state.due)
        self._promised = {state.nodes.index[name] for p in promises for name in p.nodes.values()}
        for job, each in state.reservations.items():
            self._promised.update(state.promised_nodes(job, each) if each.holds == "nodes" else ())
        # By shape: the nodes closed to it, and how many of the node changes that includes.
        self._claimed: dict[Hashable, tuple[NodeSet, int]] = {}

    @property
    def holds(self) -> list[Hold]:
        return [hold for hold in self._holds if hold.job not in self._draft.entries]

    def is_broken(self) -> bool:
        return any(any(hold.overdrawn(self._arrived(hold))) for hold in self.holds)

    def open_to(self, job: Job, work: Work) -> NodeSet:
        return self.unheld(job, work) & ~self._claimed_from(job, work)

    def unheld(self, job: Job, work: Work) -> NodeSet:
        """Every node but those where the task would take room that is kept for a guarantee."""
        nodes = self._state.nodes.everything
        for hold in self.holds:
            if hold.binds(job.tenant, self._draft.guarantees.best_guarantor(job)[0]):
                for account, left in hold.left(self._arrived(hold)).items():
                    nodes &= ~self._overdrawing(work, account, max(left, 0))
        return nodes

    def _overdrawing(self, work: Work, account: Account, left: int) -> NodeSet:
        state, (kind, name, resource) = self._state, account
        if kind == NODE:
            return (work.request.get(resource, 0) > left) << state.nodes.index[name]
        return sum(
            nodes
            for pools, nodes in state.nodes.by_pools.items()
            if state.accounts.limit_postings(work, pools).get(account, 0) > left
        )

    def _arrived(self, hold: Hold) -> Mapping[Job, Entry]:
        if any(account[0] != NODE for account in hold.spare):
            return self._draft.entries
        nodes = {self._state.nodes.index[account[1]] for account in hold.spare}
        jobs = (job for node in nodes for job in self._arrivals.get(node, ()))
        return {job: self._draft.entries[job] for job in jobs}

    def _claimed_from(self, job: Job, work: Work) -> NodeSet:
        """Of the nodes that it fits, those where it would take promised or reserved room."""
        if not self._promised:
            return 0
        accounts, changes = self._state.accounts, self._arrays.changes
        key = work if job in self._state.promises else self._state.shape(work)
        closed, seen = self._claimed.get(key, (0, -1))
        stale = self._promised if seen < 0 else self._promised.intersection(changes[seen:])
        roomy = fits(self._arrays.vector(work), self._arrays.free).tolist() if stale else []
        for node in filter(roomy.__getitem__, stale):
            exceeded = accounts.exceeded(self._draft.used, accounts.postings(work, node))
            taken = any(is_claim(account) and claimed(account)[0] == NODE for account in exceeded)
            closed = closed & ~(1 << node) | taken << node
        self._claimed[key] = (closed, len(changes))
        return closed
