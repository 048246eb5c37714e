"""Keys that a policy sets, and that have no effect where it runs or on these nodes."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from apportion.core.state.bookings import window_nodes
from apportion.core.state.nodes import Nodes
from apportion.spec.model.constraints import Labels
from apportion.spec.model.policy import ClassPolicy, Policy, TenantPolicy
from apportion.spec.output.units import show_names
from apportion.spec.output.vocabulary import Vocabulary

# On Kubernetes, pods are admitted and retried by others.
ONLY_FOR_SUBMISSIONS = (
    *("max_pending", "submit_rate", "refuse_unfit", "reserved_pending", "versioned"),
    *("retries", "retry_delay", "max_retry_delay", "retry_budget", "restart_rate"),
    *("jitter_seed", "repeatable"),
)
# A submission names its tenant, and an agent's node has no taint that a policy could grant.
ONLY_ON_KUBERNETES = ("queues", "tolerations", "assume_tolerated")


def idle_keys(policy: Policy, nodes: Nodes, now: int, words: Vocabulary) -> Iterator[str]:
    """Each begins with its keys, or its place in the policy file."""
    keys: tuple[str, ...]
    if words.kubernetes:
        keys, why = ONLY_FOR_SUBMISSIONS, "under `kube` or in `plan`, which neither admit nor retry"
    else:
        keys, why = ONLY_ON_KUBERNETES, "under `serve`, which has no queues or taints of Kubernetes"
    if given := [key for key in keys if _is_set(policy, key)]:
        yield f"{', '.join(given)}: no effect {why}."
    for name, terms in policy.classes.items():
        wanted = {"required": terms.required_topology, "preferred": terms.preferred_topology}
        for kind, label in wanted.items():
            if label is not None and nodes.by_value(label).keys() <= {None}:
                hint = did_you_mean(label, _label_keys(nodes))
                yield f"classes.{name}.{kind}_topology: no node has the label {label}.{hint}"
    yield from _idle_windows(policy, nodes, now)


def _is_set(policy: Policy, key: str) -> bool:
    levels = (
        (Policy(), [policy]),
        (ClassPolicy(), policy.classes.values()),
        (TenantPolicy(), policy.tenants.values()),
    )
    return any(
        getattr(each, key) != getattr(plain, key)
        for plain, given in levels
        if hasattr(plain, key)
        for each in given
    )


def _idle_windows(policy: Policy, nodes: Nodes, now: int) -> Iterator[str]:
    for index, window in enumerate(policy.maintenance):
        if window.end <= now:
            continue
        if unknown := [name for name in window.nodes if name not in nodes.index]:
            yield f"maintenance[{index}].nodes: no node is named {show_names(unknown)}."
        elif window.labels and not window_nodes(window, policy, nodes):
            cause = mismatch(nodes, window.labels)
            yield f"maintenance[{index}].labels: they match no node, as {cause}"


def mismatch(nodes: Nodes, labels: Labels) -> str:
    for key, value in labels.items():
        if not (values := [each for each in nodes.by_value(key) if each is not None]):
            return f"none has the label {key}.{did_you_mean(key, _label_keys(nodes))}"
        if value not in values:
            return f"none has {key}={value}.{did_you_mean(value, values)}"
    return "none has all of its labels."


def _label_keys(nodes: Nodes) -> set[str]:
    return {key for node in nodes.all for key in node.labels}


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append, or nothing."""
    spellings = {each.lower(): each for each in sorted(known)}
    near = get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[near[0]]}?" if near else ""
