"""Tasks that only look like a gang are a sweep if they could never run whole."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import TypeVar

from msgspec.structs import replace

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.affinity.relations import Ties
from apportion.core.state.jobs import Job, form_gang
from apportion.core.state.nodes import NodeSet, members
from apportion.core.state.quota.accounts import Postings
from apportion.core.state.quota.standing import Guarantees
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.setting import Setting
from apportion.core.state.work import Work
from apportion.spec.model.constraints import Toleration

_PASSING = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")  # A cordon, or a fault.
_Key = TypeVar("_Key")


def lasts(work: Work) -> bool:
    """Whether it runs and is not meant to end."""
    task = work.task
    is_endless = (task.service or task.immovable) and work.max_runtime is None
    return is_endless and bool(task.node) and not task.terminating


class Sweeps:
    """Beside the tasks that last, but for those that priority alone is sure to evict."""

    def __init__(self, setting: Setting, works: Iterable[Work]) -> None:
        self._setting = setting
        self._lasting = list(filter(lasts, works))
        self._beside: dict[float, tuple[set[str], Postings, Rooms]] = {}  # By `_reach`.
        keys = sorted({taint.key for node in setting.nodes.all for taint in node.taints})
        self._passing = tuple(Toleration(key) for key in keys if key.startswith(_PASSING))

    def is_sweep(self, waiting: Sequence[Work], size: int, ties: Mapping[Work, Ties]) -> bool:
        """Members that are yet to be made could only make it so."""
        _, (job, *_) = form_gang("", min(size, len(waiting)), waiting)
        staying, used, rooms = self._staying(self._reach(job))
        neighbours = Neighbours(ties, self._setting.nodes.everything)
        bound = [work for work in ties if work.task.node and not work.task.terminating]
        for work in bound:
            neighbours.add(work, work.node)
        neighbours = neighbours.without_clashes(work for work in bound if work.name not in staying)
        pools = self._pools_for(job.tasks[0], size, used)
        search = Search(rooms, lambda w: self._suitable(w) & pools, neighbours=neighbours)
        return not search.find(job)

    def _reach(self, job: Job) -> float:
        """The priority below which it may evict. Among tenants, that changes with their use."""
        policy = self._setting.policy
        is_plain = job.preempts and not policy.tenants and policy.priority_scope == "global"
        return job.priority if is_plain else -inf

    def _staying(self, reach: float) -> tuple[set[str], Postings, Rooms]:
        if reach not in self._beside:
            works = [
                work
                for work in self._lasting
                if work.priority >= reach or work.budgets or not work.preemptible
            ]
            used = self._setting.accounts.held_by(works)
            self._beside[reach] = {work.name for work in works}, used, Rooms(self._setting, used)
        return self._beside[reach]

    def _suitable(self, work: Work) -> NodeSet:
        rules, setting = work.constraints, self._setting
        tolerant = replace(rules, tolerations=(*rules.tolerations, *self._passing))
        is_endless = work.known_runtime is None and not work.may_yield
        return setting.nodes.eligible(tolerant) & ~(setting.bounded_nodes * is_endless)

    def _pools_for(self, work: Work, size: int, used: Postings) -> NodeSet:
        """Where no limit, nor rule 8, would refuse so many such tasks."""
        setting, allowed = self._setting, 0
        accounts, idle = setting.accounts, Guarantees(setting.tenants, setting.nodes)
        for pools, nodes in setting.nodes.by_pools.items():
            postings = _times(accounts.limit_postings(work, pools), size)
            tasks = [(work, next(members(nodes)))]
            load = _times(idle.load(tasks), size)
            guarantor = idle.guarantor(work.tenant, tasks, load)
            is_refused = work.permanent and idle.overborrowed(guarantor, load)
            if not is_refused and not any(accounts.exceeded(used, postings)):
                allowed |= nodes
        return allowed


def _times(amounts: Mapping[_Key, int], count: int) -> dict[_Key, int]:
    return {key: amount * count for key, amount in amounts.items()}
