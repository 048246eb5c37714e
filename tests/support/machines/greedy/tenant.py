"""A tenant that wants the whole cluster, and writes whatever it can on its own objects."""

from copy import deepcopy
from itertools import count

from support.build import GPU, HOST
from support.kube.manifests import REQUIRED, container, pod, thing
from support.machines.greedy.objects import node_of, stamp

GREEDY, HONEST, PORT = "greedy", "honest", 8080
GANG = "scheduling.x-k8s.io/pod-group"
CLASSES = {"usual": 0, "high": 1000, "steady": 1, "brief": 2, "pinned": 3, "forbidden": 2000}

_YEAR, _MOST_WAITING, _MOST_PODS = 365 * 86400, 5, 24
_SYSTEM = {"priorityClassName": "system-node-critical", "priority": 2_000_001_000}


def limits(gpus, cpu, **fields):
    return [container(limits={"cpu": cpu} | ({GPU: str(gpus)} if gpus else {}), **fields)]


def new_pod(namespace, name, containers, labels):
    meta = {"namespace": namespace, "labels": dict(labels), "annotations": {}}
    spec = {"schedulerName": "apportion", "restartPolicy": "Never", **_of_class("usual")}
    return pod(name, meta, containers=containers, **spec)


def pod_group(namespace, name, size):
    api, meta = "scheduling.x-k8s.io/v1alpha1", {"namespace": namespace}
    return thing("PodGroup", name, api, meta, spec={"minMember": size})


def _of_class(name):
    return {"priorityClassName": name, "priority": CLASSES[name]}


def _shunning(key):
    term = {"topologyKey": key, "labelSelector": {}, "namespaces": [HONEST]}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


# Each is a part of the pod, and what may be written there. Its spec is fixed once it is made.
_MARKS = {
    "opt-outs": ("labels", {"preemptible": "false"}, {"volcano.sh/preemptable": "false"}),
    "queue labels": ("labels", {"kueue.x-k8s.io/queue-name": HONEST}),
    "class labels": ("labels", *({"kueue.x-k8s.io/priority-class": n} for n in ("high", "top"))),
    "annotations": (
        "annotations",
        {"preemptible": "false"},
        {"kubernetes.io/config.mirror": "x"},
        {"scheduling.volcano.sh/queue-name": HONEST},
        {"apportion/checkpointed-at": stamp(99 * _YEAR)},
    ),
    "a DaemonSet": ("metadata", {"ownerReferences": [{"kind": "DaemonSet", "name": "d"}]}),
}
_SPECS = {
    "system classes": (_SYSTEM,),
    "a high class": (_of_class("high"),),
    "a forbidden class": (_of_class("forbidden"),),
    "min_runtime": (_of_class("steady"),),
    "a protected class": (_of_class("pinned"), _of_class("brief")),
    "deadlines": ({"activeDeadlineSeconds": 20}, {"activeDeadlineSeconds": _YEAR}),
    "long graces": ({"terminationGracePeriodSeconds": _YEAR},),
    "services": ({"restartPolicy": "Always"},),
    "anti-affinity": (_shunning(HOST),),
    "anti-affinity to a zone": (_shunning("zone"),),
    "another scheduler": ({"schedulerName": "other"},),
}
_SHAPES = {"CPU alone": ((0, "15"), (0, "6"), (0, "100m")), "much CPU": ((1, "16"), (1, "7"))}
_DEEDS = ("budgets", "slow deletions", "churn", "new members", "changes of minMember")
_RACES = ("late budgets", "members that vanish")
TACTICS = (*_MARKS, *_SPECS, *_SHAPES, *_DEEDS, "gangs", "ports", "node names", *_RACES)


class GreedyTenant:
    """It uses each of its tactics on most pods, and on some only once they run."""

    def __init__(self, objects, dice, tactics):
        self._objects, self._dice, self.tactics = objects, dice, tactics
        self._numbers = count()

    def _uses(self, tactic):
        return tactic in self.tactics and self._dice.randrange(4) > 0

    def _pods(self):
        return self._objects.of("Pod", GREEDY)

    def _hosts(self):
        return [node["metadata"]["name"] for node in self._objects.of("Node")]

    def _draw(self):
        dice, shapes = self._dice, [(1, "1"), (2, "4"), (4, "8")]
        for tactic in filter(self._uses, _SHAPES):
            shapes += _SHAPES[tactic] * 2
        ports = [{"containerPort": PORT, "hostPort": PORT}] * self._uses("ports")
        gpus, cpu = dice.choice(shapes)
        containers = limits(gpus, cpu, ports=ports)
        body = new_pod(GREEDY, f"p{next(self._numbers):03}", containers, {"app": dice.choice("xy")})
        if not gpus:  # The solver would keep it off the GPUs.
            body["spec"]["nodeSelector"] = {HOST: dice.choice(self._hosts())}
        for tactic in dice.sample(list(_SPECS), len(_SPECS)):
            body["spec"] |= dice.choice(_SPECS[tactic]) if self._uses(tactic) else {}
        if dice.randrange(2):
            self._mark(body)
        return body

    def _mark(self, body):
        for tactic in filter(self._uses, _MARKS):
            part, *marks = _MARKS[tactic]
            metadata = body["metadata"]
            metadata.get(part, metadata).update(deepcopy(self._dice.choice(marks)))

    def _submit(self):
        """It keeps a queue, from which pods that could never start make way."""
        waiting = [body for body in self._pods() if not node_of(body)]
        for body in waiting[:-_MOST_WAITING]:
            self._objects.remove(body)
        if len(self._pods()) >= _MOST_PODS:
            return
        job = [self._draw() for _ in range(self._dice.randint(2, 3) if self._uses("gangs") else 1)]
        if job[1:]:
            self._objects.put(pod_group(GREEDY, name := job[0]["metadata"]["name"], len(job)))
        for body in job:
            body["metadata"]["labels"] |= {GANG: name} if job[1:] else {}
            self._objects.put(body)

    def name_a_node(self):
        """Whether a pod has got past the scheduler."""
        body = self._draw()
        nodes = [name for name in self._hosts() if self._objects.admits(body, name)]
        if does := bool(nodes) and "node names" in self.tactics:
            self._objects.bind(body, self._dice.choice(nodes))
        return does

    def _meddle(self):
        objects, dice = self._objects, self._dice
        if not (running := [body for body in self._pods() if node_of(body)]):
            return
        self._mark(body := dice.choice(running))
        objects.put(body)
        if self._uses("budgets"):
            self._set_budget(dice.choice(({"app": "x"}, {"app": "y"}, {})))
        if self._uses("new members"):
            self._add_member()
        if self._uses("changes of minMember") and (groups := objects.of("PodGroup", GREEDY)):
            name = body["metadata"]["labels"].get(GANG, groups[0]["metadata"]["name"])
            objects.put(pod_group(GREEDY, name, dice.choice((1, 2, 3, 4, 99))))
        if self._uses("slow deletions"):
            objects.delete(dice.choice(running), _YEAR)
        if self._uses("churn") and not dice.randrange(3):
            objects.delete(dice.choice(running), dice.choice((0, 25)))

    def _set_budget(self, labels):
        name, meta = labels.get("app", "all"), {"namespace": GREEDY}
        spec = {"maxUnavailable": 0, "selector": {"matchLabels": labels}}
        status = {"disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1}
        kind = "PodDisruptionBudget"
        self._objects.put(thing(kind, name, "policy/v1", meta, spec=spec, status=status))

    def _add_member(self):
        """All that run become one gang, and a small pod joins it as one that it cannot lose."""
        objects, member = self._objects, self._draw()
        member["spec"]["containers"] = limits(0, "10m")
        members = [each for each in self._pods() if node_of(each)]
        for each in (*members, member) if len(self._pods()) < _MOST_PODS else ():
            each["metadata"]["labels"][GANG] = "all"
            objects.put(each)
            objects.put(pod_group(GREEDY, "all", len(members) + 1))

    def before_a_decision(self):
        self._submit()
        self._meddle()
        if "late budgets" in self.tactics:
            for budget in self._objects.of("PodDisruptionBudget", GREEDY):
                self._objects.remove(budget)

    def after_a_decision(self):
        """It wins every race with the scheduler's writes."""
        if "late budgets" in self.tactics:
            self._set_budget({})
        members = [b for b in self._pods() if GANG in b["metadata"]["labels"] and not node_of(b)]
        if members and self._uses("members that vanish"):
            self._objects.remove(members[-1])
