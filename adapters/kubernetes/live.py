"""A cluster that is kept up to date object by object. Only what a change bears on is read again."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from apportion.adapters.fields import printable
from apportion.adapters.kubernetes.decoding import objects
from apportion.adapters.kubernetes.decoding.compaction import Compactor
from apportion.adapters.kubernetes.decoding.groups import HyperNode
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.kinds import KIND_OF
from apportion.adapters.kubernetes.decoding.limits import PodDisruptionBudget, ResourceQuota
from apportion.adapters.kubernetes.decoding.objects import Object, Pod
from apportion.adapters.kubernetes.decoding.workloads import PodOwner
from apportion.adapters.kubernetes.served import Served, entry_of
from apportion.adapters.kubernetes.translation.budgets import read_budgets
from apportion.adapters.kubernetes.translation.classes import default_class, read_classes
from apportion.adapters.kubernetes.translation.cluster import TaskMaker, only_by_claim
from apportion.adapters.kubernetes.translation.faults import alone, readable_task
from apportion.adapters.kubernetes.translation.gangs.capacity import Lasting, lasting
from apportion.adapters.kubernetes.translation.gangs.hypernodes import Tiers
from apportion.adapters.kubernetes.translation.gangs.lookup import EVERY
from apportion.adapters.kubernetes.translation.gangs.tracker import GANG_KINDS, Gangs
from apportion.adapters.kubernetes.translation.nodes import read_nodes
from apportion.adapters.kubernetes.translation.pods import LivePod, has_succeeded, is_live
from apportion.adapters.kubernetes.translation.volumes import STORAGE_KINDS, Volumes
from apportion.spec.model.cluster import Cluster, Node, Task

_MOST_CACHED = 50_000  # Pods read before the caches of what equal pods share are begun anew.
_log = logging.getLogger(__name__)


class LiveCluster:
    """`put` each change, then `refresh`. It equals what a dump of the same objects would give."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.tasks: dict[str, Task] = {}
        self.awaiting_volumes: set[str] = set()  # The pods that have an unbound claim.
        self.setting = Cluster()  # All but the tasks and the gangs. Its parts never change.
        self._inventory, self._compactor = Inventory(watched=True), Compactor()
        self.volumes = Volumes(self._inventory, {}, ())
        self._gangs = Gangs(self._inventory, clock)
        self.gangs = self._gangs.sizes
        self._reported: dict[str, Node] = {}
        self._tiers: Tiers | None = None
        self._nodes: dict[str, Node] = {}  # With the labels of their tiers.
        self._pods: dict[str, LivePod] = {}
        self._lasting: dict[str, Lasting] = {}
        self._inhabitants: defaultdict[str, set[str]] = defaultdict(set)  # By namespace.
        self._maker: TaskMaker | None = None
        self._stale: set[str] = set()
        self._budgeted: set[str] = set()  # Namespaces in which a budget has changed.
        self._spenders: Counter[str] = Counter()  # The tasks under each budget.
        self._nodes_changed, self._read = False, 0

    def owners_of(self, pod: str) -> tuple[PodOwner, ...]:
        """Those that are known, the topmost first, as they are now."""
        known = self._gangs.reading(pod).lineage.bodies
        entries = (
            self._inventory.of(type(e)).get(f"{e.namespace}/{e.metadata.name}") for e in known
        )
        return tuple(entry.body for entry in entries if entry)

    def put(self, kind: type[Object], served: Served) -> None:
        name, body = served.name, served.body
        if served.fault and body is None:
            _log.warning("%s %s is left out: %s", KIND_OF[kind], name, printable(served.fault))
        if kind is Pod:
            self._put_pod(served)
        elif kind is objects.Node:
            node = None if body is None else read_nodes(alone(entry_of(name, body)))[name]
            if node != self._reported.get(name):
                self._nodes_changed = True
                self._nodes.pop(name, None)
                self._reported.pop(name, None)
                self._reported.update({name: node} if node else {})
        else:
            self._put_other(kind, name, body)

    def put_foreign(self, served: Served) -> None:
        """A pod that waits for another scheduler is no task, but a gang may be waiting for it."""
        self._put_pod(Served(served.name, None))
        if isinstance(served.body, Pod) and is_live(served.body):
            pod = LivePod.of(entry_of(served.name, self._compactor.compact(served.body)))
            self._read += 1
            self._gangs.put(served.name, pod, is_foreign=True)

    def refresh(self) -> set[str]:
        """Returns the names of the tasks that have come, changed or gone."""
        maker = self._current_maker()
        self._stale |= self.volumes.settle()
        if self.volumes.nodes is not self.setting.nodes:
            self.setting = replace(self.setting, nodes=self.volumes.nodes)
        self._stale |= self._gangs.refresh(maker.capacity.could_run_whole)
        for namespace in self._budgeted:
            pods = [self._pods[name] for name in self._inhabitants.get(namespace, ())]
            spent = read_budgets(self._inventory, pods).spent_by
            known = (self.tasks[pod.name] for pod in pods if pod.name in self.tasks)
            self._stale.update(t.name for t in known if t.budgets != spent.get(t.name, ()))
        if not self._stale and not self._budgeted:
            return set()
        stale, self._stale, self._budgeted = self._stale, set(), set()
        changed = {name for name in stale - self._pods.keys() if self._set_task(name, None)}
        self.awaiting_volumes -= changed
        stale = {name for name in stale if name in self._pods}
        maker.turn_to([self._pods[name] for name in stale])
        for name in stale:
            if self._set_task(name, self._task(maker, self._pods[name])):
                changed.add(name)
            if self.volumes.is_awaited(name) != (name in self.awaiting_volumes):
                self.awaiting_volumes ^= {name}
                changed.add(name)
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
        if old := self._pods.pop(name, None):
            self._inhabitants[old.namespace].discard(name)
            if not self._inhabitants[old.namespace]:
                del self._inhabitants[old.namespace]
        counted = kept = None
        if isinstance(pod, Pod):
            self._read += 1
            seen = LivePod.of(entry_of(name, self._compactor.compact(pod), served.fault))
            counted, kept = seen if is_live(pod) or has_succeeded(pod) else None, lasting(seen)
            if is_live(pod):
                self._pods[name] = seen
                self._inhabitants[seen.namespace].add(name)
        self._put_lasting(name, kept)
        self._gangs.put(name, counted)
        self.volumes.put_pod(name, self._pods.get(name))

    def _put_lasting(self, name: str, pod: Lasting | None) -> None:
        old, namespace = self._lasting.pop(name, None), name.partition("/")[0]
        if pod:
            self._lasting[name] = pod
        if self._maker and self._maker.quotas.covers(namespace) and pod != old:
            self._maker.capacity.put(name, pod)
            self._gangs.note_change(objects.Namespace, namespace)

    def _put_other(self, kind: type[Object], name: str, body: Object | None) -> None:
        old = entry.body if (entry := self._inventory.of(kind).get(name)) else None
        if body:
            self._inventory.put(entry_of(name, body))
        else:
            self._inventory.remove(kind, name)
        if (subject := body or old) is None or _gist(old) == _gist(body):
            return
        if kind is PodDisruptionBudget:
            self._budgeted.add(subject.namespace)
        elif kind in STORAGE_KINDS:
            self.volumes.put(name, old, body)
        elif issubclass(kind, GANG_KINDS):
            self._gangs.note_change(kind, name, _gist(old), _gist(body))
            if kind is HyperNode:
                self._tiers, self._nodes_changed = None, True
        else:
            self._maker = None
            if kind is objects.Namespace:
                self._stale.update(name for name, pod in self._pods.items() if pod.spec.affinity)
            else:
                namespaced = "/" in name
                self._stale.update(
                    self._inhabitants.get(subject.namespace, ()) if namespaced else self._pods
                )

    def _current_maker(self) -> TaskMaker:
        inventory = self._inventory
        if self._nodes_changed:
            self._label_nodes()
            self.volumes.put_nodes(dict(self._nodes))
            self._nodes_changed = False
            if self._maker and self._maker.only_by_claim != only_by_claim(inventory, self._nodes):
                self._maker = None
                self._stale.update(self._pods)
        if self._read > _MOST_CACHED:
            self._maker, self._compactor, self._read = None, Compactor(), 0
        if self._maker is None:
            self._maker = TaskMaker(inventory, self._nodes, [], self._gangs)
            for name, pod in self._lasting.items():
                self._maker.capacity.put(name, pod)
            self._gangs.note_change(ResourceQuota, EVERY)
            self.setting = replace(
                self.setting,
                classes=read_classes(inventory),
                default_class=default_class(inventory),
                quotas=self._maker.quotas.ceilings,
            )
        return self._maker

    def _label_nodes(self) -> None:
        if self._tiers is None:
            self._tiers, self._nodes = Tiers(self._inventory), {}
        for name in self._reported.keys() - self._nodes.keys():
            self._nodes[name] = self._tiers.labelled(self._reported[name])

    def _task(self, maker: TaskMaker, pod: LivePod) -> Task:
        return readable_task(pod, lambda each: self.volumes.apply(each, maker.task(each)))


def _gist(body: Object | None) -> Object | None:
    """The object without what changes all the time, and bears on no pod."""
    if body is None:
        return None
    metadata = replace(body.metadata, resource_version="", managed_fields=())
    status = body.status if type(body.status) is not objects.Status else objects.Status()
    return replace(body, api_version="", kind="", metadata=metadata, status=status)
