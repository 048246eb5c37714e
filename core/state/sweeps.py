"""Tasks that only look like a gang are a sweep if they could never run whole."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.affinity.relations import Ties
from apportion.core.state.jobs import form_gang
from apportion.core.state.nodes import NodeSet, members
from apportion.core.state.quota.standing import Guarantees
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.setting import Setting
from apportion.core.state.work import Work
from apportion.spec.model.constraints import Toleration

_PASSING = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")  # A cordon, or a fault.
_Key = TypeVar("_Key")


def lasts(work: Work) -> bool:
    """Whether it runs and is not meant to end. That it might be evicted is not counted on."""
    task = work.task
    is_endless = (task.service or task.immovable) and work.max_runtime is None
    return is_endless and bool(task.node) and not task.terminating


class Sweeps:
    """Beside the tasks that last."""

    def __init__(self, setting: Setting, works: Iterable[Work]) -> None:
        self._setting = setting
        self._used = setting.accounts.held_by(filter(lasts, works))
        self._rooms = Rooms(setting, self._used)
        keys = sorted({taint.key for node in setting.nodes.all for taint in node.taints})
        self._passing = tuple(Toleration(key) for key in keys if key.startswith(_PASSING))

    def is_sweep(self, waiting: Sequence[Work], size: int, ties: Mapping[Work, Ties]) -> bool:
        """Members that are yet to be made could only make it so."""
        _, (job, *_) = form_gang("", min(size, len(waiting)), waiting)
        neighbours = Neighbours(ties, self._setting.nodes.everything)
        bound = [work for work in ties if work.task.node and not work.task.terminating]
        for work in bound:
            neighbours.add(work, work.node)
        neighbours = neighbours.without_clashes(work for work in bound if not lasts(work))
        pools = self._pools_for(job.tasks[0], size)
        search = Search(self._rooms, lambda w: self._suitable(w) & pools, neighbours=neighbours)
        return not search.find(job)

    def _suitable(self, work: Work) -> NodeSet:
        rules, setting = work.constraints, self._setting
        tolerant = replace(rules, tolerations=(*rules.tolerations, *self._passing))
        is_endless = work.known_runtime is None and not work.may_yield
        return setting.nodes.eligible(tolerant) & ~(setting.bounded_nodes * is_endless)

    def _pools_for(self, work: Work, size: int) -> NodeSet:
        """Where no limit, nor rule 8, would refuse so many such tasks."""
        setting, allowed = self._setting, 0
        accounts, idle = setting.accounts, Guarantees(setting.tenants, setting.nodes)
        for pools, nodes in setting.nodes.by_pools.items():
            postings = _times(accounts.limit_postings(work, pools), size)
            tasks = [(work, next(members(nodes)))]
            load = _times(idle.load(tasks), size)
            guarantor = idle.guarantor(work.tenant, tasks, load)
            is_refused = work.permanent and idle.overborrowed(guarantor, load)
            if not is_refused and not any(accounts.exceeded(self._used, postings)):
                allowed |= nodes
        return allowed


def _times(amounts: Mapping[_Key, int], count: int) -> dict[_Key, int]:
    return {key: amount * count for key, amount in amounts.items()}
