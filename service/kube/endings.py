"""How each pod has ended, which its last state does not tell."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from apportion.adapters.kubernetes.decoding.objects import Pod
from apportion.adapters.kubernetes.live import LiveCluster

Ending = Literal["succeeded", "failed", "taken"]


def ending_of(pod: Pod, *, is_gone: bool) -> Ending | None:
    """None while it runs, and if it has both finished and been deleted, in an unknown order."""
    is_deleted, phase = is_gone or pod.metadata.deletion_timestamp is not None, pod.status.phase
    if phase not in ("Succeeded", "Failed"):
        return "taken" if is_deleted else None
    if phase == "Failed" and any(each.type == "DisruptionTarget" for each in pod.status.conditions):
        return "taken"
    if is_deleted:
        return None
    return "succeeded" if phase == "Succeeded" else "failed"


class Successes:
    """A member that has succeeded lowers its gang's minimum while the gang runs, even if deleted.

    A Job counts its own.
    """

    def __init__(self, live: LiveCluster) -> None:
        self._live = live
        self._gang_of: dict[str, str] = {}  # Of each member that runs.
        self._running: defaultdict[str, set[str]] = defaultdict(set)
        self._kept: defaultdict[str, set[str]] = defaultdict(set)  # By gang.
        self._keeper: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._keeper

    def keep(self, name: str, pod: Pod) -> None:
        gang = self._gang_of.get(name)
        is_counted = any(each.kind == "Job" for each in pod.metadata.owner_references)
        if gang and not is_counted and (self._live.gangs.get(gang) or 0) > 1:
            self._keeper[name] = gang
            self._kept[gang].add(name)

    def forget(self, name: str) -> None:
        if gang := self._keeper.pop(name, None):
            self._kept[gang].discard(name)

    def review(self, left: Iterable[str], changed: Iterable[str]) -> list[str]:
        """Returns those that are kept no more. The members that `left` may have namesakes."""
        emptied = {gang for name in left if (gang := self._leave(name))}
        emptied = {gang for gang in emptied if not self._running[gang]}
        shrunk = set()
        for name in changed:
            shrunk.add(self._leave(name))
            task = self._live.tasks.get(name)
            if task and task.gang and task.node and not task.terminating:
                self._gang_of[name] = task.gang
                self._running[task.gang].add(name)
        emptied |= {gang for gang in shrunk if gang and not self._running[gang]}
        released = [name for gang in emptied for name in self._kept.pop(gang, ())]
        for name in released:
            del self._keeper[name]
        for gang in emptied:
            if not self._running[gang]:
                del self._running[gang]
        return released

    def _leave(self, name: str) -> str | None:
        if gang := self._gang_of.pop(name, None):
            self._running[gang].discard(name)
        return gang
