"""Random nodes and pods that an API server accepts, from so few words that they often meet."""

import random

from support.kube.cluster import GPU, node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NAMESPACE_NAME = "kubernetes.io/metadata.name"
NODE_LABELS = {ZONE: ["a", "b", "c"], "rack": ["1", "2", "10", "x", ""], "disk": ["ssd", "hdd"]}
POD_LABELS = {"app": ["web", "db", "job"], "hash": ["1", "2"]}
NAMESPACES = {"random-a": {"team": "x"}, "random-b": {"team": "y"}, "random-c": {}}
TAINTS = ("gpu", "spot", "node.kubernetes.io/unschedulable")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
VOLUMES = 4


class Dice(random.Random):
    def __init__(self, seed, nodes):
        super().__init__(seed)
        self.names = [f"n{index}" for index in range(nodes)]

    def chance(self, odds):
        return self.random() < odds

    def few(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def some(self, values, most=2):
        return self.sample(list(values), self.randint(1, most))

    def perhaps(self, **fields):
        """Each field is (odds, maker)."""
        return {name: make() for name, (odds, make) in fields.items() if self.chance(odds)}

    def labels(self, words, odds):
        return {key: self.choice(values) for key, values in words.items() if self.chance(odds)}

    def surroundings(self):
        """The runtime class and the volumes that pods refer to."""
        overhead = {"podFixed": {"cpu": "750m", "memory": "1Gi"}}
        kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
        yield kind | {"metadata": {"name": "heavy"}, "handler": "vm", "overhead": overhead}
        for namespace in NAMESPACES:
            for index in range(VOLUMES):
                yield from self.bound_volume(namespace, f"v{index}")

    def bound_volume(self, namespace, claim):
        name, size, modes = f"{namespace}-{claim}", {"storage": "1Gi"}, ["ReadWriteMany"]
        spec = {"capacity": size, "accessModes": modes, "nfs": {"server": "none", "path": "/"}}
        spec |= self.perhaps(nodeAffinity=(0.6, lambda: {"required": self.node_selector(0)}))
        labels = self.labels({ZONE: ["a", "b__c"]}, 0.4)
        yield {
            "kind": "PersistentVolume",
            "metadata": {"name": name, "labels": labels},
            "spec": spec,
        }
        done = {"pv.kubernetes.io/bind-completed": "yes"}
        yield {
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim, "namespace": namespace, "annotations": done},
            "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": name},
        }

    def node(self, name):
        taints = {
            (self.choice(TAINTS), self.choice(EFFECTS)): 0
            for _ in range(self.choice((0, 0, 0, 1, 2)))
        }
        return node(
            name,
            cpu=self.choice(["3", "4500m", "8"]),
            memory=self.choice(["4Gi", "8G", "16Gi"]),
            gpus=self.choice([0, 2, 4]),
            pods=self.choice([3, 110, 110, 110]),
            labels=self.labels(NODE_LABELS, 0.85),
            unschedulable=self.chance(0.1),
            taints=[
                {"key": key, "effect": effect, "value": self.choice(["", "yes"])}
                for key, effect in taints
            ],
        )

    def pod(self, name, *, bound=False):
        rare = 0.3 if bound else 1  # Or their anti-affinity would close every node.
        spec = self.perhaps(
            nodeSelector=(0.15, lambda: self.labels(NODE_LABELS, 0.4)),
            tolerations=(0.6, lambda: self.few(self.toleration, 3)),
            initContainers=(0.3, lambda: self.few(self.init_container, 3)),
            runtimeClassName=(0.2, lambda: "heavy"),
            resources=(0.1, lambda: {"requests": {"cpu": "4"}}),
            topologySpreadConstraints=(0.35, self.spreads),
            volumes=(0.1, lambda: [self.volume()]),
        )
        spec["containers"] = self.few(self.container)
        containers = spec["containers"] + spec.get("initContainers", [])
        for index, container in enumerate(containers):
            container["name"] = f"c{index}"
            if "resources" in spec:  # Its containers may not ask for more than the pod.
                for side in container["resources"].values():
                    side.pop("cpu", None)
        if self.chance(0.4):
            spec["hostNetwork"] = self.chance(0.2)
            self.choice(containers)["ports"] = [self.port(spec["hostNetwork"])]
        spec["affinity"] = self.perhaps(
            nodeAffinity=(0.3, lambda: {REQUIRED: self.node_selector()}),
            podAffinity=(0.3, lambda: self.pod_terms(bound)),
            podAntiAffinity=(0.3 * rare, lambda: self.pod_terms(bound)),
        )
        return pod(
            name,
            namespace=self.choice(["random-a", *NAMESPACES]),
            labels=self.labels(POD_LABELS, 0.8),
            schedulerName="default-scheduler",
            nodeName=self.choice(self.names) if bound else "",
            **spec,
        )

    def container(self):
        sizes = {"cpu": ["0", "100m", "0.5", "1", "1500m"], "memory": ["0", "500M", "1Gi", "2Gi"]}
        resources = {"requests": {}, "limits": self.labels({GPU: ["1", "2"]}, 0.15)}
        resources[self.choice(["requests", "requests", "limits"])] |= self.labels(sizes, 0.6)
        return {"image": "none", "resources": resources}

    def init_container(self):
        return self.container() | self.perhaps(restartPolicy=(0.4, lambda: "Always"))

    def port(self, on_host_network):
        number = self.choice([80, 443])
        options = {"protocol": ["TCP", "UDP"], "hostIP": ["0.0.0.0", "192.0.2.1", "192.0.2.2"]}
        host = {} if on_host_network else {"hostPort": number}
        return {"containerPort": number, **host, **self.labels(options, 0.5)}

    def volume(self):
        return {"name": "v", "persistentVolumeClaim": {"claimName": f"v{self.randrange(VOLUMES)}"}}

    def toleration(self):
        toleration = self.labels({"key": TAINTS, "effect": EFFECTS}, 0.7)
        if "key" in toleration and self.chance(0.5):
            return toleration | self.labels({"operator": ["Equal"], "value": ["yes"]}, 0.5)
        return toleration | {"operator": "Exists"}

    def expression(self, words):
        key = self.choice(list(words))
        numeric = ["Gt", "Lt"] * 2 if key == "rack" else []
        operator = self.choice(["In", "In", "NotIn", "Exists", "DoesNotExist", *numeric])
        if operator in numeric:
            return {"key": key, "operator": operator, "values": [self.choice(["1", "02", "10"])]}
        values = self.some(words[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def node_selector(self, by_name=0.2):
        def field():
            operator, name = self.choice(["In", "NotIn"]), self.choice(self.names)
            return {"key": "metadata.name", "operator": operator, "values": [name]}

        def term():
            return self.perhaps(
                matchExpressions=(0.85, lambda: self.few(lambda: self.expression(NODE_LABELS))),
                matchFields=(by_name, lambda: [field()]),
            )

        return {"nodeSelectorTerms": self.few(term)}

    def selector(self, words):
        return self.perhaps(
            matchLabels=(0.6, lambda: self.labels(words, 1)),
            matchExpressions=(0.35, lambda: [self.expression(words)]),
        )

    def pod_selection(self, *ways):
        if self.chance(0.05):
            return {}
        narrowing = {self.choice(ways): ["hash"]} if self.chance(0.25) else {}
        return {"labelSelector": self.selector({"app": POD_LABELS["app"]}), **narrowing}

    def pod_terms(self, bound):
        return {REQUIRED: self.few(lambda: self.pod_term(bound))}

    def namespace_selector(self, bound):
        selector = self.selector({"team": ["x", "y"]})
        # kube-scheduler misreads a waiting pod's selector that only excludes: a test of its own.
        if "matchExpressions" in selector and not bound:
            selector["matchExpressions"] += [{"key": NAMESPACE_NAME, "operator": "Exists"}]
        return selector

    def pod_term(self, bound):
        return {
            "topologyKey": self.choice([HOSTNAME, ZONE, "rack"]),
            **self.pod_selection("matchLabelKeys", "mismatchLabelKeys"),
            **self.perhaps(
                namespaces=(0.25, lambda: self.some(NAMESPACES)),
                namespaceSelector=(0.25, lambda: self.namespace_selector(bound)),
            ),
        }

    def spreads(self):
        return [self.spread(key) for key in self.some([HOSTNAME, ZONE, "rack"])]

    def spread(self, key):
        ways = ["Honor", "Ignore"]
        spread = {
            "topologyKey": key,
            "maxSkew": self.choice([1, 1, 2]),
            **self.pod_selection("matchLabelKeys"),
            **self.labels({"nodeAffinityPolicy": ways, "nodeTaintsPolicy": ways}, 0.5),
        }
        if self.chance(0.1):
            return spread | {"whenUnsatisfiable": "ScheduleAnyway"}
        least = self.labels({"minDomains": [2, 3, 4]}, 0.3)
        return spread | {"whenUnsatisfiable": "DoNotSchedule", **least}
