"""The fewest nodes of a kind with which a policy is proved, or a workload meets its objectives."""

import math
import time
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from apportion.adapters.fields import show
from apportion.adapters.importing import Imported
from apportion.api.arguments import expect
from apportion.api.verifying import OF_AN_IMPORT
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.model.workload import Workload
from apportion.spec.output.sizing import Sizing

DEFAULT_TIME_LIMIT = 300.0
MOST_NODES = 5000  # The most that Kubernetes supports in a cluster.


def size(
    cluster: Cluster,
    policy: Policy | Imported | None = None,
    *,
    like: str | Cluster | None = None,
    pool: str | None = None,
    workload: Workload | None = None,
    objectives: Sequence[str] = (),
    survive: Literal["node", "zone"] | None = None,
    accept: Sequence[str] = (),
    most: int = MOST_NODES,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> Sizing:
    """Find the fewest nodes of one kind that will do, while all others stay as they are.

    The kind is that of `like` (a node's name, a `LABEL=VALUE`, or a cluster of new nodes) or of a
    `pool`. With a `workload`, its `objectives` are to be met. Without one, the policy's guarantees
    and expectations are to be proved, with `survive` and `accept` as for `verify`.
    """
    began = time.monotonic()
    expect("cluster", cluster, Cluster, "what load_cluster returns")
    expect("policy", policy, Policy | Imported | None, "what load_policy or import_policy returns")
    expect("like", like, str | Cluster | None, "a name, a label or what load_cluster returns")
    expect("pool", pool, str | None, "a name")
    expect("workload", workload, Workload | None, "what load_workload returns")
    for label, words in (("objectives", objectives), ("accept", accept)):
        expect(label, words, list | tuple, "a list of strings")
        for word in words:
            expect(f"each of {label}", word, str, "a string")
    expect("most", most, int, "an integer")
    expect("time_limit", time_limit, int | float, "a number of seconds")
    if not 0 <= time_limit < math.inf:
        raise InputError("", f"{time_limit} is not a number of seconds", field="time limit")
    if most < 1:
        raise InputError("", f"{most} is not a number of nodes", field="most", fix="give 1 or more")
    if survive not in (None, "node", "zone"):
        fix = "use node or zone"
        raise InputError("", f"{show(survive)} is not a choice here", field="survive", fix=fix)
    check_goal(policy is not None, workload is not None, objectives, bool(survive or accept))

    from apportion.proofs.policy.model.smt import Deadline  # Only these commands need Z3.
    from apportion.sim.sizing import report
    from apportion.sim.sizing.by_policy import PolicyJudge
    from apportion.sim.sizing.by_workload import WorkloadJudge
    from apportion.sim.sizing.node_group import group_of

    clock = Deadline(began + time_limit - time.monotonic())
    imported = policy if isinstance(policy, Imported) else Imported(policy or Policy(), ())
    terms = imported.policy
    group = group_of(cluster, terms, like, pool)
    judge = (
        PolicyJudge(group, terms, survive, accept, clock, imported.gaps_on)
        if workload is None
        else WorkloadJudge(group, terms, workload, objectives, most, clock)
    )
    result = report.size(group, judge, most)
    notes = (OF_AN_IMPORT,) * isinstance(policy, Imported) + result.notes
    return replace(result, notes=notes, seconds=round(time.monotonic() - began, 3))


def check_goal(
    has_policy: bool, has_workload: bool, objectives: Sequence[str], has_proof_terms: bool
) -> None:
    if has_workload and not objectives:
        fix = "add one, as in `--objective 'wait.p95<=30m'`"
        raise InputError("", "a workload needs an objective", fix=fix)
    if objectives and not has_workload:
        raise InputError("", "an objective needs a workload", fix="add `--workload FILE`")
    if has_workload and has_proof_terms:
        cause = "`survive` and `accept` are about proofs, and a workload is only replayed"
        raise InputError("", cause, fix="size for the policy and the workload in turn")
    if not has_workload and not has_policy:
        fix = "give a policy, or a workload and an objective"
        raise InputError("", "there is nothing to size for", fix=fix)
