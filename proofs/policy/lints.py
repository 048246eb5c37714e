"""What is legal in a policy, but surely a mistake. Nothing here is a proof or fails a check."""

from collections.abc import Iterator

from apportion.core.explain.idle_keys import did_you_mean, idle_keys, mismatch
from apportion.core.state.nodes import Nodes
from apportion.core.state.work import forbidder_of
from apportion.proofs.policy.lints_amounts import amount_warnings
from apportion.spec.model.cluster import SYSTEM_CRITICAL, Cluster
from apportion.spec.model.policy import ClassPolicy, Policy
from apportion.spec.model.tenants import TenantTree
from apportion.spec.output.units import show_duration
from apportion.spec.output.vocabulary import PLAN, Vocabulary


def warnings(cluster: Cluster, policy: Policy, words: Vocabulary = PLAN) -> list[str]:
    """Each begins with its place in the policy file."""
    nodes, tree = Nodes(cluster.nodes.values(), policy.pools), TenantTree(policy, ())
    found = [
        *_empty_pools(nodes, policy),
        *amount_warnings(nodes, tree, policy),
        *_unknown_classes(cluster, policy),
        *_forbidden_classes(tree),
        *_unusable_classes(cluster, policy, tree, words),
        *_idle_bounding(nodes, policy, words),
        *idle_keys(policy, nodes, cluster.observed, words),
    ]
    for name, terms in policy.classes.items():
        faults = (*_priority(cluster, name, terms, words), *_terms(terms))
        found += (f"classes.{name}{fault}" for fault in faults)
    return list(dict.fromkeys(found))


def _empty_pools(nodes: Nodes, policy: Policy) -> Iterator[str]:
    filled = {pool for pools in nodes.by_pools for pool in pools}
    for name, labels in policy.pools.items():
        if name not in filled:
            yield f"pools.{name}: it matches no node, as {mismatch(nodes, labels)}"


def _unknown_classes(cluster: Cluster, policy: Policy) -> Iterator[str]:
    known = {*policy.classes, *cluster.classes}
    named = [(f"expect[{n}].class", each.class_name) for n, each in enumerate(policy.expect)]
    for name, terms in policy.tenants.items():
        named += ((f"tenants.{name}.classes", each) for each in terms.classes or ())
        named += ((f"tenants.{name}.class_limits", each) for each in terms.class_limits)
        named.append((f"tenants.{name}.default_class", terms.default_class))
    for place, wanted in named:
        if wanted is not None and wanted not in known:
            hint = did_you_mean(wanted, known)
            yield f"{place}: neither the policy nor the cluster has a class {wanted}.{hint}"


def _forbidden_classes(tree: TenantTree) -> Iterator[str]:
    for vertex in tree.named.values():
        terms = vertex.terms
        for key, names in (("classes", terms.classes or ()), ("class_limits", terms.class_limits)):
            for name in names:
                if above := forbidder_of(vertex, name):
                    yield (
                        f"tenants.{vertex.name}.{key}: it can run no {name} work, as the `classes`"
                        f" of {above.name} lack it."
                    )


def _unusable_classes(
    cluster: Cluster, policy: Policy, tree: TenantTree, words: Vocabulary
) -> Iterator[str]:
    # A parent owns the namespace of its name by default, but is seldom meant to run work.
    busy = {task.namespace for task in cluster.tasks.values()}
    users = [
        vertex
        for name, vertex in tree.named.items()
        if not vertex.children or vertex.terms.namespaces or vertex.terms.queues or name in busy
    ]
    in_use = {task.class_name for task in cluster.tasks.values() if not tree.of(task).lane}
    for name in policy.classes:
        is_exempt = name in in_use or _is_system(cluster, name)
        if users and not is_exempt and all(forbidder_of(vertex, name) for vertex in users):
            yield (
                f"classes.{name}: no tenant's `classes` allow it, so only a {words.namespace} that"
                " the policy does not list can use it."
            )


def _is_system(cluster: Cluster, name: str) -> bool:
    listed = cluster.classes.get(name)
    return name.startswith("system-") or (listed is not None and listed.priority >= SYSTEM_CRITICAL)


def _idle_bounding(nodes: Nodes, policy: Policy, words: Vocabulary) -> Iterator[str]:
    if policy.bounded_pool is not None and not policy.binds_promises:
        yield "bounded_pool: the policy sets no time for `aging`, so no wait is bounded."
    if policy.ages_after is None:
        for name in (name for name, terms in policy.classes.items() if terms.yields):
            yield f"classes.{name}.yields: with `aging: never` there is no promise to yield to."
    if nodes.all and all(policy.bounded_pool in pools for pools in nodes.by_pools):
        for name, terms in policy.classes.items():
            if terms.max_runtime is None and not (terms.yields and terms.preemptible):
                yield (
                    f"classes.{name}: it neither ends nor yields, and the `bounded_pool` is every"
                    f" node, so only its {words.job}s that set a deadline can run."
                )


def _priority(cluster: Cluster, name: str, terms: ClassPolicy, words: Vocabulary) -> Iterator[str]:
    if _is_system(cluster, name):
        return
    if terms.priority is None and name not in cluster.classes:
        hint = did_you_mean(name, cluster.classes)
        listed = ", and the cluster has no such PriorityClass" if words.kubernetes else ""
        yield f": it has no `priority`{listed}.{hint}"
    if (terms.priority or 0) >= SYSTEM_CRITICAL:
        yield (
            f".priority: from {SYSTEM_CRITICAL:,} up, {words.job}s are system-critical. Those that"
            " no tenant owns can escape eviction and `max_runtime`."
        )


def _terms(terms: ClassPolicy) -> Iterator[str]:
    if terms.yields and not terms.preemptible:
        yield ".yields: it is not preemptible, so it never yields."
    if terms.max_runtime is not None and terms.min_runtime > terms.max_runtime:
        yield f".min_runtime: it is above the `max_runtime` of {show_duration(terms.max_runtime)}."
    if terms.retry_delay > terms.max_retry_delay:
        most = show_duration(terms.max_retry_delay)
        yield f".retry_delay: it is above the `max_retry_delay` of {most}, which cuts it short."
