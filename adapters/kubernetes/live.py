"""A cluster that is kept up to date object by object. Only what a change bears on is read again."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from apportion.adapters.fields import FieldError, printable
from apportion.adapters.kubernetes.decoding import objects
from apportion.adapters.kubernetes.decoding.compaction import Compactor
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.kinds import KIND_OF
from apportion.adapters.kubernetes.decoding.objects import (
    Object,
    Pod,
    PodSpec,
)
from apportion.adapters.kubernetes.served import Served, alone, entry_of, live_pod
from apportion.adapters.kubernetes.translation.budgets import read_budgets
from apportion.adapters.kubernetes.translation.classes import default_class, read_classes
from apportion.adapters.kubernetes.translation.cluster import TaskMaker, only_by_claim
from apportion.adapters.kubernetes.translation.gangs import gang_marker
from apportion.adapters.kubernetes.translation.nodes import read_nodes
from apportion.adapters.kubernetes.translation.pods import LivePod, is_live
from apportion.adapters.kubernetes.translation.queues import is_marked
from apportion.adapters.kubernetes.translation.volumes import STORAGE_KINDS, Volumes
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster, Node, Task

_MOST_CACHED = 50_000  # Pods read before the caches of what equal pods share are begun anew.
_GROUPS = (objects.CoschedulingGroup, objects.VolcanoGroup, objects.NativeGroup)
_log = logging.getLogger(__name__)

_Tie = tuple[str, str]  # What pods share: a namespace or a gang, and its name.


class LiveCluster:
    """`put` each change, then `refresh`. It equals what a dump of the same objects would give."""

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.gangs: dict[str, int | None] = {}
        self.awaiting_volumes: set[str] = set()  # The pods that have an unbound claim.
        self.setting = Cluster()  # All but the tasks and the gangs. Its parts never change.
        self._inventory, self._compactor = Inventory(watched=True), Compactor()
        self.volumes = Volumes(self._inventory, {}, ())
        self._nodes: dict[str, Node] = {}
        self._pods: dict[str, LivePod] = {}
        self._faults: dict[str, str] = {}
        self._tied: defaultdict[_Tie, set[str]] = defaultdict(set)
        self._maker: TaskMaker | None = None
        self._stale: set[str] = set()
        self._disturbed: set[_Tie] = set()
        self._budgeted: set[str] = set()  # Namespaces in which a budget has changed.
        self._spenders: Counter[str] = Counter()  # The tasks under each budget.
        self._nodes_changed, self._read = False, 0

    def members(self, gang: str) -> set[str]:
        return self._tied.get(("gang", gang), set())

    def put(self, kind: type[Object], served: Served) -> None:
        name, body = served.name, served.body
        if served.fault and body is None:
            _log.warning("%s %s is left out: %s", KIND_OF[kind], name, printable(served.fault))
        if kind is Pod:
            self._put_pod(served)
        elif kind is objects.Node:
            node = None if body is None else read_nodes(alone(name, body))[name]
            if node != self._nodes.get(name):
                self._nodes_changed = True
                self._nodes.pop(name, None)
                self._nodes.update({name: node} if node else {})
        else:
            self._put_other(kind, name, body)

    def refresh(self) -> set[str]:
        """Returns the names of the tasks that have come, changed or gone."""
        maker = self._current_maker()
        self._stale |= self.volumes.settle()
        if self.volumes.nodes is not self.setting.nodes:
            self.setting = replace(self.setting, nodes=self.volumes.nodes)
        while self._disturbed:
            self._stale.update(self._sharing(*self._disturbed.pop()))
        for namespace in self._budgeted:
            pods = [self._pods[name] for name in self._sharing("namespace", namespace)]
            spent = read_budgets(self._inventory, pods).spent_by
            known = (self.tasks[pod.name] for pod in pods if pod.name in self.tasks)
            self._stale.update(t.name for t in known if t.budgets != spent.get(t.name, ()))
        if not self._stale and not self._budgeted:
            return set()
        stale, self._stale, self._budgeted = self._stale, set(), set()
        changed = {name for name in stale - self._pods.keys() if self._set_task(name, None)}
        self.awaiting_volumes -= changed
        stale = self._with_mates(stale & self._pods.keys(), "gang")
        maker.turn_to([self._pods[name] for name in stale])
        for name in stale:
            if self._set_task(name, task := self._task(maker, self._pods[name])):
                changed.add(name)
            if self.volumes.is_awaited(name) != (name in self.awaiting_volumes):
                self.awaiting_volumes ^= {name}
                changed.add(name)
            if task.gang:
                self.gangs[task.gang] = maker.gangs.sizes[task.gang]
        # The maker has seen only some pods, and so only some of the overlaps of budgets.
        self._spenders = +self._spenders
        budgets = dict.fromkeys(self._spenders, 0) | maker.budgets.allowed
        self.setting = replace(self.setting, budgets=budgets)
        return changed

    def _set_task(self, name: str, task: Task | None) -> bool:
        """Whether that is a change."""
        if task == (old := self.tasks.get(name)):
            return False
        if old and old.budgets:
            self._spenders.subtract(old.budgets)
        if task is None:
            del self.tasks[name]
        else:
            self.tasks[name] = task
            if task.budgets:
                self._spenders.update(task.budgets)
        return True

    def _put_pod(self, served: Served) -> None:
        name, pod = served.name, served.body
        self._stale.add(name)
        self._faults.pop(name, None)
        if old := self._pods.pop(name, None):
            for tie in _ties(old):
                self._tied[tie].discard(name)
                self._disturb(tie)
        if isinstance(pod, Pod) and is_live(pod):
            self._read += 1
            self._pods[name] = new = live_pod(name, self._compactor.compact(pod))
            self._faults.update({name: served.fault} if served.fault else {})
            for tie in _ties(new):
                self._tied[tie].add(name)
                self._disturb(tie)
        self.volumes.put_pod(name, self._pods.get(name))

    def _disturb(self, tie: _Tie) -> None:
        """A pod has joined or left those that share something."""
        if not self._tied[tie]:
            del self._tied[tie]
            if tie[0] == "gang":
                self.gangs.pop(tie[1], None)
        elif tie[0] == "gang":
            self._disturbed.add(tie)

    def _with_mates(self, names: set[str], what: str) -> set[str]:
        ties = {tie for name in names for tie in _ties(self._pods[name]) if tie[0] == what}
        return names.union(*(self._tied[tie] for tie in ties))

    def _sharing(self, what: str, name: str) -> Iterable[str]:
        return self._tied.get((what, name), ())

    def _put_other(self, kind: type[Object], name: str, body: Object | None) -> None:
        if body and kind in (objects.BatchJob, objects.Deployment) and not is_marked(body.metadata):
            body = None
        old = entry.body if (entry := self._inventory.of(kind).get(name)) else None
        if body:
            self._inventory.put(entry_of(name, body))
        else:
            self._inventory.remove(kind, name)
        if (subject := body or old) is None or _gist(old) == _gist(body):
            return
        if kind is objects.PodDisruptionBudget:
            self._budgeted.add(subject.namespace)
        elif kind in STORAGE_KINDS:
            self.volumes.put(name, old, body)
        elif kind in _GROUPS:
            self._stale.update(self._sharing("gang", name))
        else:
            self._maker = None
            if kind is objects.Namespace:
                self._stale.update(name for name, pod in self._pods.items() if pod.spec.affinity)
            else:
                namespaced = "/" in name
                self._stale.update(
                    self._sharing("namespace", subject.namespace) if namespaced else self._pods
                )

    def _current_maker(self) -> TaskMaker:
        inventory = self._inventory
        if self._nodes_changed:
            self.volumes.put_nodes(dict(self._nodes))
            self._nodes_changed = False
            if self._maker and self._maker.only_by_claim != only_by_claim(inventory, self._nodes):
                self._maker = None
                self._stale.update(self._pods)
        if self._read > _MOST_CACHED:
            self._maker, self._compactor, self._read = None, Compactor(), 0
        if self._maker is None:
            self._maker = TaskMaker(inventory, self._nodes, [])
            self.setting = replace(
                self.setting,
                classes=read_classes(inventory),
                default_class=default_class(inventory),
                quotas=self._maker.quotas.ceilings,
            )
        return self._maker

    def _task(self, maker: TaskMaker, pod: LivePod) -> Task:
        """What cannot be read keeps a pod waiting. A bound one counts for what can be."""
        fault = self._faults.get(pod.name, "")
        for simpler in _ever_simpler(pod):
            try:
                task = self.volumes.apply(simpler, maker.task(simpler))
            except (FieldError, InputError) as error:
                fault = fault or str(error)
            else:
                break
        return replace(task, unsupported=(printable(fault),)) if fault else task


def _ever_simpler(pod: LivePod) -> Iterator[LivePod]:
    yield pod
    spec = replace(
        pod.spec, affinity=None, tolerations=(), topology_spread_constraints=(), volumes=()
    )
    yield replace(pod, spec=spec)
    bare = PodSpec((objects.Container(),), node_name=spec.node_name, priority=spec.priority or 0)
    yield replace(pod, spec=bare, status=objects.PodStatus())


def _ties(pod: LivePod) -> Iterator[_Tie]:
    yield "namespace", pod.namespace
    if marker := gang_marker(pod):
        yield "gang", f"{pod.namespace}/{marker[1]}"


def _gist(body: Object | None) -> Object | None:
    """The object without what changes all the time, and bears on no pod."""
    if body is None:
        return None
    metadata = replace(body.metadata, resource_version="", managed_fields=())
    status = body.status if type(body.status) is not objects.Status else objects.Status()
    return replace(body, api_version="", kind="", metadata=metadata, status=status)
