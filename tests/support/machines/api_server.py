"""A model of the Kubernetes API server, with its kubelets and controllers."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from apportion.spec.model.cluster import FOREVER, Deletion, Task
from apportion.spec.model.observations import TaskSeen
from support.machines.simulation.world import World


class ApiServer:
    """A pod is kept as a watch would show it. A write names the pod's uid, and checks no room."""

    def __init__(self, world: World) -> None:
        self._world, self._uids, cluster = world, count(), world.subject.cluster
        self.nodes, self.budgets, self.quotas = (
            dict(cluster.nodes),
            dict(cluster.budgets),
            cluster.quotas,
        )
        self.pods: dict[str, TaskSeen] = {}
        self.sizes: dict[str | None, int | None] = {}
        self.finished: set[str] = set()  # By uid, as is the next.
        self._ends: dict[str, int] = {}
        self.disturbed: set[str | None] = set()  # Gangs that lost a member by no act of ours.
        self._templates: dict[str, tuple[Task, int | None]] = {}

    def goes_wrong(self, rarity: int = 1) -> bool:
        weather = self._world.network.weather
        return self._world.dice.randrange(100 * rarity) < min(40, weather.loss + weather.repeat)

    def create(self, task: Task, runs_for: int | None) -> None:
        self._templates[task.name] = task, runs_for
        task, uid = replace(task, created=self._world.now), str(next(self._uids))
        self.pods[task.name] = pod = TaskSeen(
            at=0, task=task, uid=uid, awaits_volume=self.goes_wrong(2)
        )
        if not task.gang and self.nodes and self.goes_wrong(3):  # It is another scheduler's.
            self.pods[task.name] = replace(pod, task=replace(task, immovable=True))
            self.bind(pod, self._world.dice.choice(sorted(self.nodes)))

    def current(self, pod: TaskSeen) -> TaskSeen | None:
        found = self.pods.get(pod.task.name)
        return found if found and found.uid == pod.uid else None

    def bind(self, pod: TaskSeen, node: str) -> None:
        if (found := self.current(pod)) and not (task := found.task).node:
            now, runs_for = self._world.now, self._templates[task.name][1]
            self.pods[task.name] = replace(found, task=replace(task, node=node, started=now))
            self._ends[pod.uid] = now + min(runs_for or FOREVER, task.max_runtime or FOREVER)

    def allows_eviction(self, pod: TaskSeen) -> bool:
        found = self.current(pod)
        spent = any(self.budgets[name] <= 0 for name in pod.task.budgets)
        return not found or bool(found.deleted) or not (spent or self.goes_wrong(2))

    def delete(self, pod: TaskSeen, grace: int) -> None:
        if (found := self.current(pod)) and not found.deleted:
            gone = self._world.now + (grace if found.task.node else 0)
            self.pods[pod.task.name] = replace(
                found, task=replace(found.task, deletion=Deletion(self._world.now, gone))
            )
            self._ends[pod.uid] = gone + (
                self._world.dice.randrange(30) if self.goes_wrong(2) else 0
            )
            for name in pod.task.budgets:
                self.budgets[name] = max(0, self.budgets[name] - 1)

    def remove(self, names: Sequence[str]) -> None:
        for name in self.pods.keys() & names:
            self.disturbed.add(self.pods.pop(name).task.gang)

    def pass_second(self) -> None:
        world, dice = self._world, self._world.dice
        for name, pod in list(self.pods.items()):
            is_orphan = pod.task.node and pod.task.node not in self.nodes and dice.randrange(4) == 0
            ended = world.now >= self._ends.get(pod.uid, FOREVER)
            if ended and not pod.deleted:
                self.finished.add(pod.uid)
                self.remove([name])
            elif ended or is_orphan:
                del self.pods[name]
                if (
                    not ended and pod.task.node in world.picture.nodes
                ):  # The leader cannot tell why.
                    self.disturbed.add(pod.task.gang)
                if world.is_calm or dice.randrange(4):
                    self.create(*self._templates[name])
            elif self.goes_wrong(60):
                self.remove([name])
                self.create(*self._templates[name])
            elif pod.awaits_volume and dice.randrange(4) == 0:
                self.pods[name] = replace(pod, awaits_volume=False)
        if world.is_calm or dice.randrange(20) == 0:
            self.budgets = dict.fromkeys(self.budgets, 99 if world.is_calm else dice.randrange(3))
        if self.goes_wrong(10):
            quarters, quotas = dice.randrange(6), world.base.quotas
            self.quotas = {q: {k: n * quarters // 4 for k, n in quotas[q].items()} for q in quotas}
