"""A cluster with a policy or a change of policy, and what the policy lets each namespace do."""

import json
from functools import cached_property

from msgspec.structs import replace

from apportion.adapters.kubernetes.load import cluster_from_objects
from apportion.adapters.policy.load import parse_policy
from apportion.sim.verification.verify import verify
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.policy import ClassPolicy
from apportion.spec.model.tenants import TenantTree
from support.adversary.clusters import draw_nodes, draw_others
from support.adversary.dice import Dice
from support.adversary.policies import PolicyDrawer

STRANGERS = ("other-namespace", "other-namespace-2")
_TIME_LIMIT = 10  # Seconds. Only a few cases in a hundred, with many replays, come near it.


class Rules:
    """One policy on one cluster. A job is submitted under a *name*: a namespace, or a tenant."""

    def __init__(self, cluster, policy):
        self.cluster, self.policy, self.tree = cluster, policy, TenantTree(policy, ())

    def tenant(self, name):
        return self.tree.find((name, name, None))

    def names_of(self, tenant):
        """A tenant that only groups others has none."""
        if (vertex := self.tree.named.get(tenant)) is None:
            return [tenant]
        owned = [name for name, owner in self.tree.owner.items() if owner is vertex]
        return owned or [tenant] * bool(vertex.terms.queues)

    @cached_property
    def names(self):
        return [name for tenant in (*self.tree.named, *STRANGERS) for name in self.names_of(tenant)]

    def is_within(self, name, tenant):
        """None stands for the whole cluster."""
        return tenant is None or any(vertex.name == tenant for vertex in self.tenant(name).path)

    def class_of(self, name, written):
        return self.tree.class_in(name, written, self.cluster.default_class)

    def may_use(self, name, written):
        lists = (vertex.terms.classes for vertex in self.tenant(name).path)
        return all(each is None or self.class_of(name, written) in each for each in lists)

    def classes(self, name):
        known = sorted({"", *self.policy.classes, *self.cluster.classes})
        return [each for each in known if self.may_use(name, each)]

    def terms(self, class_name):
        return self.policy.classes.get(class_name, ClassPolicy())

    def priority(self, class_name):
        stated, listed = self.terms(class_name).priority, self.cluster.classes.get(class_name)
        return stated if stated is not None else listed.priority if listed else 0

    def preempts(self, class_name):
        stated, listed = self.terms(class_name).preempts, self.cluster.classes.get(class_name)
        return stated if stated is not None else not listed or listed.preempts

    def labels(self, key):
        """Those of the nodes on which the key of an amount counts."""
        return self.policy.pools.get(split_pool(key)[1], {})

    def counts(self, key, node):
        return self.labels(key).items() <= self.cluster.nodes[node].labels.items()

    @cached_property
    def longest_time(self):
        """Of all that the policy lets delay a job."""
        policy = self.policy
        times = [policy.ages_after or 0, policy.reclaim_delay, 60 * policy.tick]
        for terms in policy.classes.values():
            times += terms.min_runtime, terms.max_runtime or 0, terms.term, terms.grace or 0
        rates = (terms.eviction_budget for terms in policy.tenants.values())
        return max(times + [4 * rate.per for rate in rates if rate and rate.count])


class Case:
    def __init__(self, objects, old, new):
        """The policies are the trees of their files. Without a change, `old` is None."""
        self.objects, self.cluster = objects, cluster_from_objects(objects)
        self.old, self.new = (
            tree and Rules(self.cluster, parse_policy(json.dumps(tree))) for tree in (old, new)
        )

    def verify(self):
        policies = [each.policy for each in (self.old, self.new) if each]
        return verify(self.cluster, *policies, time_limit=_TIME_LIMIT).results

    @cached_property
    def old_bounds(self):
        policy = replace(self.old.policy, expect=())
        results = verify(self.cluster, policy, time_limit=_TIME_LIMIT).results
        return {each.subject: each.bound for each in results if each.property == "bounded-wait"}


def draw_case(seed):
    """Two in five are changes."""
    dice = Dice(f"case {seed}")
    nodes, is_change = draw_nodes(dice), dice.chance(0.4)
    drawer = PolicyDrawer(dice, nodes)
    for _ in range(100):
        first = drawer.policy()
        objects = nodes + draw_others(dice, nodes, drawer.classes)
        trees = (first, drawer.change(first)) if is_change else (None, first)
        try:
            return Case(objects, *trees)
        except InputError as error:
            refusal = error
    raise refusal
