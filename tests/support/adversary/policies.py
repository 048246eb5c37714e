"""Random policies over all keys, as the trees of their files, and random changes of them.

They are shaped like those that people write: guarantees mostly fit, and rare keys are rare.
Times are minutes where a real policy has hours, so that a run needs few passes.
"""

from collections import Counter
from copy import deepcopy
from zlib import crc32

from support.adversary.clusters import RESERVED, TEAMS
from support.build import GPU

_CLASSES = {
    "service": {"priority": 10_000, "preemptible": False},
    "urgent": {"priority": 5000, "max_runtime": "10m"},
    "notebook": {"priority": 2000, "preempts": False, "max_runtime": "20m"},
    "firm": {"priority": 1000, "preemptible": False, "max_runtime": "40m"},
    "training": {"priority": 1000, "min_runtime": "5m", "max_runtime": "1h"},
    "batch": {"priority": 100},
    "sweep": {"priority": 100, "yields": True, "checkpoint": "5m"},
    "scavenger": {"priority": 0, "yields": True, "claims": False},
}
_EVICTABLE_AT_ONCE = ("urgent", "notebook", "batch", "scavenger")  # For a quick reclaim.


def _of(*values):
    return lambda drawer: deepcopy(drawer.dice.choice(values))


# For each key, how often a policy sets it and how its value is drawn.
_POLICY_KEYS = {
    "aging": (0.55, _of("2m", "5m", "5m", "10m", "never")),
    "drain_timeout": (0.15, _of("30m", "2h")),
    "max_deadline": (0.3, _of("10m", "1h")),
    "reclaim_delay": (0.4, _of(0, "1m", "5m")),
    "evict_for_share": (0.12, _of(True)),
    "tick": (0.1, _of(1, 30, 60)),
    "priority_scope": (0.15, _of("tenant")),
    "victim_cost": (0.1, _of("work")),
    "own_victim_weight": (0.05, _of(3)),
    "half_life": (0.06, _of("30m")),
    "borrow_for": (0.06, _of("5m", "30m")),
    "restart_rate": (0.04, _of("1/10m")),
    "jitter_seed": (0.03, _of(7)),
    "refuse_unfit": (0.08, _of(True)),
    "versioned": (0.04, _of(True)),
    "bounded_pool": (0.02, _of("fast", "slow")),
    "assume_tolerated": (0.08, _of([RESERVED], [GPU, RESERVED])),
    "accept": (0.04, _of(["no-new-victims:*"], ["guarantee-reclaimable:a"])),
}
_CLASS_KEYS = {
    "priority": (0.15, _of(0, 100, 1000, 20_000)),
    "preempts": (0.1, _of(False)),
    "preemptible": (0.04, _of(False, False, True)),
    "opt_out": (0.15, _of(True)),
    "min_runtime": (0.08, _of(0, "2m", "15m")),
    "max_runtime": (0.1, _of("5m", "30m")),
    "grace": (0.2, _of(0, 30, "2m", "15m")),
    "yields": (0.06, _of(True)),
    "term": (0.15, _of("2m", "5m", "20m")),
    "claims": (0.04, _of(False)),
    "headroom": (0.04, lambda drawer: drawer.amounts(1, 2)),
    "checkpoint": (0.12, _of("1m", "10m", "15m")),
    "required_topology": (0.04, _of("zone")),
    "preferred_topology": (0.04, _of("zone")),
    "cooldown": (0.06, _of("1m", "20m")),
    "retries": (0.06, _of(0, 2)),
    "retry_delay": (0.04, _of("1m")),
    "max_retry_delay": (0.03, _of("2m")),
    "repeatable": (0.03, _of(False)),
    "reserved_pending": (0.03, _of(1, 2)),
}
_TENANT_KEYS = {
    "weight": (0.15, _of(2, 0.5)),
    "limit": (0.3, lambda drawer: drawer.limit()),
    "borrowing_limit": (0.08, lambda drawer: drawer.amounts(0, 4)),
    "lending_limit": (0.06, lambda drawer: drawer.lent()),
    "classes": (0.45, lambda drawer: drawer.dice.some(drawer.classes)),
    "class_limits": (0.1, lambda drawer: {drawer.a_class(): drawer.limit(of_a_class=True)}),
    "max_pending": (0.04, _of(0, 2, 5, 5, 100, 100)),
    "submit_rate": (0.03, _of("2/10m", "50/1m")),
    "eviction_budget": (0.06, _of("0/1h", "1/10m", "2/5m", "5/1m", "50/1m")),
    "retry_budget": (0.03, _of("1/10m")),
    "borrow_for": (0.03, _of("5m")),
    "default_class": (0.1, lambda drawer: drawer.a_class()),
    "pools": (0.08, _of(["fast"], ["slow", "fast"], ["fast", "slow"])),
    "one_pool_per_role": (0.04, _of(True)),
    "tolerations": (0.05, _of([RESERVED], [f"{RESERVED}=a"], [GPU])),
    "reclaims": (0.06, _of("never", "lower", "any")),
    "preempts_own": (0.08, _of("never", "lower_or_newer")),
    "preempts_while_borrowing": (0.08, _of(False)),
    "max_victim_priority": (0.05, _of(0, 100, 1000)),
}


class PolicyDrawer:
    """What it draws may be invalid, as a default class that its tenant may not use is."""

    def __init__(self, dice, nodes):
        self.dice, self.classes = dice, []
        self._terms = {}  # Of the tenant whose keys are being drawn.
        self._gpus = Counter()
        for node in nodes:
            if not node["spec"].get("unschedulable"):
                gpus = node["status"]["allocatable"].get(GPU, 0)
                self._gpus.update({GPU: gpus, f"{GPU}@{node['metadata']['labels']['tier']}": gpus})

    def policy(self):
        dice = self.dice
        names = _EVICTABLE_AT_ONCE if dice.chance(0.3) else sorted(_CLASSES)
        self.classes = dice.sample(names, dice.pick(1, 2, 2, 3, 3, 4))
        tree = {"version": 1, **self._keys(_POLICY_KEYS)}
        if tree.get("aging", "never") != "never" and dice.chance(0.75):
            tree["bounded_pool"] = "fast"
        tree["pools"] = {"fast": {"tier": "fast"}, "slow": {"tier": "slow"}}
        if dice.chance(0.1):
            tree["pools"]["east"] = {"zone": "z1"}
        tree["classes"] = {name: _CLASSES[name] | self._keys(_CLASS_KEYS) for name in self.classes}
        tree["tenants"] = self._tenants()
        tree["expect"] = [self._expectation(tree, n) for n in range(dice.randint(0, 4))]
        if not crc32(repr(tree).encode()) % 25:
            # Outside every run: `verify` assumes that a job waits out a window that it meets.
            tree["maintenance"] = [{"start": "2026-01-01T00:00:00Z", "duration": "4h"}]
        return tree

    def change(self, old):
        dice, new = self.dice, deepcopy(old)
        for _ in range(dice.pick(1, 1, 2)):
            tenants = new["tenants"]
            name = dice.choice(sorted(tenants))
            self._terms = terms = tenants[name]
            match dice.weighted({"key": 9, "guarantee": 2, "add": 1, "drop": 1, "move": 1}):
                case "key":
                    self._edit(new, terms)
                case "guarantee" if terms.get("guarantee"):
                    key = dice.choice(sorted(terms["guarantee"]))
                    terms["guarantee"][key] = dice.pick(1, 2, 4) if GPU in key else "16Gi"
                    if key == "cpu":
                        terms["guarantee"][key] = dice.pick(2, 16)
                case "guarantee":
                    terms["guarantee"] = self.amounts(1, 2)
                case "add":
                    tenants["e"] = {"guarantee": {GPU: 1}} if dice.chance(0.5) else {}
                case "drop" if name in TEAMS and len(tenants) > 2:
                    del tenants[name]
                    new["expect"] = [each for each in new["expect"] if each.get("tenant") != name]
                    if dice.chance(0.5):  # Another takes over its namespace.
                        heir = dice.choice(sorted(tenants))
                        tenants[heir].setdefault("namespaces", [heir]).append(name)
                case _:
                    terms.pop("parent", None)
                    if dice.chance(0.6):
                        terms["parent"] = dice.choice(sorted(tenants))
        return new

    def a_class(self):
        return self.dice.choice(self._terms.get("classes", self.classes))

    def amounts(self, least, most):
        return {self.dice.pick(GPU, GPU, GPU, f"{GPU}@fast"): self.dice.randint(least, most)}

    def lent(self):
        return {key: self.dice.pick(0, 1) for key in self._owed() or [GPU]}

    def limit(self, *, of_a_class=False):
        dice, owed = self.dice, sum(self._owed().values())
        least = 0 if of_a_class or dice.chance(0.08) else max(owed, 1)
        limit = self.amounts(least, least + 4) if dice.chance(0.85) else {}
        if not limit or dice.chance(0.2):
            limit |= dice.pick(
                {"cpu": dice.pick(2, 16, 64)},
                {"memory": dice.pick("8Gi", "128Gi", "1Ti")},
                {"pods": dice.pick(1, 3, 6, 50)},
                {f"pods@{dice.pick('fast', 'slow')}": 0},
            )
        return limit

    def _owed(self):
        return {key: n for key, n in self._terms.get("guarantee", {}).items() if GPU in key}

    def _keys(self, keys, terms=None):
        self._terms = terms = {} if terms is None else terms
        for key, (probability, draw) in keys.items():
            if self.dice.chance(probability):
                terms[key] = draw(self)
        return terms

    def _edit(self, tree, tenant):
        of_a_class = tree["classes"][self.dice.choice(self.classes)]
        terms, keys = self.dice.pick(
            (tree, _POLICY_KEYS), *[(of_a_class, _CLASS_KEYS), (tenant, _TENANT_KEYS)] * 2
        )
        key = self.dice.weighted({key: 0.05 + keys[key][0] + (key in terms) / 2 for key in keys})
        if key in terms and key != "priority" and self.dice.chance(0.5):
            del terms[key]
        else:
            terms[key] = keys[key][1](self)

    def _tenants(self):
        dice, teams = self.dice, TEAMS[: self.dice.pick(2, 2, 3, 3, 4)]
        tenants = {
            name: self._keys(_TENANT_KEYS, {"guarantee": guarantee} if guarantee else {})
            for name, guarantee in zip(teams, self._guarantees(len(teams)), strict=True)
        }
        for name, terms in tenants.items():
            if terms.get("one_pool_per_role"):
                terms.setdefault("pools", ["fast", "slow"])
            if dice.chance(0.08):
                terms["namespaces"] = [name, f"{name}-dev"]
            if dice.chance(0.05):
                terms["queues"] = [f"{name}-queue"]
        if dice.chance(0.4):
            members = dice.some(teams)
            owed = Counter()
            for name in members:
                tenants[name]["parent"] = "org"
                self._terms = tenants[name]
                owed.update(self._owed())
            org = self._keys(_TENANT_KEYS, {"guarantee": dict(owed)})
            org["guarantee"] = {key: n + dice.pick(0, 0, 1) for key, n in owed.items()}
            if not owed or dice.chance(0.65):
                del org["guarantee"]
            tenants["org"] = org | ({"namespaces": []} if dice.chance(0.85) else {})
        if dice.chance(0.08):
            tenants[teams[-1]]["parent"] = teams[0]
        return tenants

    def _guarantees(self, count):
        dice, left = self.dice, self._gpus.copy()
        style = dice.weighted({"whole": 12, "pools": 4, "mixed": 1, "none": 2})
        pools = [key for key in (f"{GPU}@fast", f"{GPU}@slow") if left[key]]
        with_cpu, is_careless = dice.chance(0.1), dice.chance(0.05)
        for _ in range(count):
            keys = {"whole": [GPU], "pools": dice.some(pools), "none": []}.get(style)
            guarantee = {}
            for key in dice.some([GPU, *pools]) if keys is None else keys:
                most = self._gpus[key] if is_careless else min(left[key], left[GPU])
                if most > 0 and dice.chance(0.8):
                    guarantee[key] = min(most, dice.pick(1, 2, 2, 3, 4, 4, 8))
                    left.subtract(dict.fromkeys((key, GPU), guarantee[key]))
            if guarantee and with_cpu and dice.chance(0.8):
                cpus = sum(guarantee.values()) * dice.pick(1, 2, 4)
                guarantee |= dice.pick({"cpu": cpus}, {"cpu": cpus, "memory": f"{cpus * 8}Gi"})
            yield guarantee

    def _expectation(self, tree, number):
        dice, tenant = self.dice, self.dice.choice(sorted(tree["tenants"]))
        owners = [name for name in TEAMS if "guarantee" in tree["tenants"].get(name, ())]
        if dice.chance(0.6):
            tenant = dice.choice(owners or TEAMS[:2])
        self._terms = terms = tree["tenants"][tenant]
        owed = self._owed() or {GPU: 1}
        key = dice.choice(sorted(owed))
        item = {"tenant": tenant} | ({"name": f"expectation {number}"} if dice.chance(0.7) else {})
        match dice.weighted({"never_evicted": 2, "at_most": 2, "always_gets": 2, "starts": 5}):
            case "never_evicted":
                safe = [c for c in self.classes if not tree["classes"][c].get("preemptible", True)]
                item |= {"never_evicted": True, "class": dice.choice([*safe * 4, self.a_class()])}
                if dice.chance(0.3):
                    del item[dice.pick("tenant", "tenant", "class")]
                return item
            case "at_most":
                item["at_most"] = deepcopy(terms.get("limit")) or self.amounts(1, self._gpus[GPU])
            case "always_gets":
                item["always_gets"] = {key: dice.randint(1, owed[key] + dice.chance(0.15))}
            case _:
                size = dice.choice([n for n in (1, 1, 2, 4, 8) if n <= owed[key]])
                item["request"] = {GPU: size} | ({"cpu": size} if dice.chance(0.3) else {})
                item["starts_within"] = dice.pick("1m", "5m", "35m", "35m", "2h", "2h", "1d", "3d")
                if 2 * size <= owed[key] and dice.chance(0.4):
                    item["tasks"] = dice.randint(2, owed[key] // size)
        if dice.chance(0.85 if "request" in item else 0.3):
            item["class"] = self.a_class()
        return item
