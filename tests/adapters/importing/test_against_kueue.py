"""`plan` under an imported policy, against a model of Kueue's arithmetic on random cohorts."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from apportion import api
from apportion.adapters.importing import import_policy
from support.kube.manifests import GPU, container, pod, thing

KUEUE = "kueue.x-k8s.io/v1beta2"


@dataclass(eq=False)
class Vertex:
    """As in Kueue, a cohort sees neither its children's private quota nor their use of it."""

    name: str
    parent: "Vertex | None"
    quotas: dict  # flavor: (nominal, borrowing limit, lending limit)
    children: list = field(default_factory=list)
    admitted: Counter = field(default_factory=Counter)

    def terms(self, flavor):
        return self.quotas.get(flavor, (0, None, None))

    def quota(self, flavor):
        lent = sum(child.quota(flavor) - child.private(flavor) for child in self.children)
        return self.terms(flavor)[0] + lent

    def private(self, flavor):
        lending = self.terms(flavor)[2]
        return 0 if lending is None else max(0, self.quota(flavor) - lending)

    def usage(self, flavor):
        spilt = sum(max(0, each.usage(flavor) - each.private(flavor)) for each in self.children)
        return self.admitted[flavor] + spilt

    def available(self, flavor):
        unused = self.quota(flavor) - self.usage(flavor)
        if self.parent is None:
            return unused
        room = max(0, self.private(flavor) - self.usage(flavor)) + self.parent.available(flavor)
        borrowing = self.terms(flavor)[1]
        return room if borrowing is None else min(room, unused + borrowing)

    def admits(self, flavor, gpus):
        return flavor in self.quotas and gpus <= self.available(flavor)


def forest(rng, flavors):
    def vertex(name, parents, chance):
        parent, quotas = rng.choice([None, *parents, *parents]), {}
        for flavor in flavors:
            if rng.random() < chance:
                nominal = rng.randint(0, 6)
                limits = [rng.choice([None, rng.randint(0, most)]) for most in (4, nominal)]
                quotas[flavor] = (nominal, *(limits if parent else (None, None)))
        made = Vertex(name, parent, quotas)
        if parent:
            parent.children.append(made)
        return made

    cohorts = []
    for index in range(rng.randint(1, 3)):
        cohorts.append(vertex(f"c{index}", cohorts, 0.5))
    queues = [vertex(f"q{index}", cohorts, 0.8) for index in range(rng.randint(2, 4))]
    # A flavor that no queue lists is like a node in no pool, which the import does not rule out.
    for flavor in flavors:
        queues[0].quotas.setdefault(flavor, (1, None, None))
    return cohorts, queues


def manifest(kind, vertex, link, **spec):
    keys = ("nominalQuota", "borrowingLimit", "lendingLimit")
    flavors = [
        {"name": flavor, "resources": [{"name": GPU, **dict(zip(keys, terms, strict=True))}]}
        for flavor, terms in vertex.quotas.items()
    ]
    spec["resourceGroups"] = [{"coveredResources": [GPU], "flavors": flavors}] * bool(flavors)
    return thing(
        kind, vertex.name, KUEUE, spec={link: vertex.parent and vertex.parent.name, **spec}
    )


@pytest.mark.parametrize("seed", range(40))
def test_plan_admits_a_pod_just_when_kueue_would(tmp_path, seed):
    rng = random.Random(seed)
    flavors = rng.choice([{"any": {}}, {"a": {"type": "a"}, "b": {"type": "b"}}])
    cohorts, queues = forest(rng, flavors)
    objects = [
        *(
            thing("ResourceFlavor", n, KUEUE, spec={"nodeLabels": own})
            for n, own in flavors.items()
        ),
        *(manifest("Cohort", each, "parentName") for each in cohorts),
        *(manifest("ClusterQueue", each, "cohortName", namespaceSelector={}) for each in queues),
        *(thing("LocalQueue", q.name, KUEUE, spec={"clusterQueue": q.name}) for q in queues),
    ]
    (tmp_path / "kueue.json").write_text(json.dumps(objects))
    policy = import_policy([tmp_path]).policy
    cluster = [
        thing("Node", name, meta={"labels": labels}, status={"allocatable": {GPU: 100}})
        for name, labels in flavors.items()
    ]
    for step in range(12):
        queue, gpus = rng.choice(queues), rng.randint(1, 4)
        allowed = rng.choice([list(flavors), [rng.choice(list(flavors))]])
        waiting = pod(
            f"p{step}",
            {"labels": {"kueue.x-k8s.io/queue-name": queue.name}},
            containers=[container(limits={GPU: gpus})],
            nodeSelector=flavors[allowed[0]] if len(allowed) == 1 else {},
            priority=step,  # By default Kueue evicts nothing, even for a higher priority.
        )
        plan = api.plan(api.cluster_from_objects([*cluster, waiting]), policy)
        fitting = [flavor for flavor in allowed if queue.admits(flavor, gpus)]
        assert (len(plan.placements), len(plan.preemptions)) == (bool(fitting), 0)
        for placement in plan.placements:
            assert placement.node in fitting
            # A queue that cannot borrow takes the first of its flavors that fits.
            assert queue.parent or placement.node == min(fitting, key=list(queue.quotas).index)
            queue.admitted[placement.node] += gpus
            waiting["spec"]["nodeName"] = placement.node
            cluster.append(waiting)
