"""The taints that a job is taken to tolerate. Work in its way may tolerate any."""

from collections.abc import Collection, Iterable

from apportion.core.state.work import Work
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.constraints import RESERVED_TAINTS, Taint
from apportion.spec.output.units import show_names


def stated(model: PolicyModel, keys: Iterable[str]) -> frozenset[str]:
    """By the policy's word, or as admission adds for each device that a pod asks for."""
    return frozenset([*model.policy.assume_tolerated, *(split_pool(key)[0] for key in keys)])


def unavoidable(model: PolicyModel, keys: Iterable[str]) -> frozenset[str]:
    """Those of every node that offers one of these keys, so that no job gets it without them."""
    found: set[str] = set()
    for key in keys:
        each = [{t.key for t in group.taints} for group in model.open_groups if group.offers(key)]
        found.update(set.intersection(*each) if each else ())
    return frozenset(key for key in found if not key.startswith(RESERVED_TAINTS))


def against(work: Work, group: NodeGroup, tolerated: Collection[str]) -> list[Taint]:
    """The taints that keep such work off a group, beside those that its tenant tolerates."""
    own = work.constraints.tolerations
    strange = (taint for taint in group.taints if taint.key not in tolerated)
    return [taint for taint in strange if not any(each.tolerates(taint) for each in own)]


def keys_of(taints: Iterable[Taint]) -> list[str]:
    return sorted({taint.key for taint in taints})


def remedy(keys: list[str]) -> str:
    if all(key.startswith(RESERVED_TAINTS) for key in keys):
        return "verify again once those nodes take work"
    return f"if its jobs tolerate {show_names(keys)}, list that under `assume_tolerated`"
