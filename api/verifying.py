"""A policy, or a change of policy, decided for every workload."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from apportion.adapters.fields import show
from apportion.adapters.importing import Fidelity, Imported
from apportion.adapters.importing.findings import grouped
from apportion.adapters.importing.flavors import NO_SUCH_FLAVOR
from apportion.api.arguments import expect
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.verification import Change, Verification

DEFAULT_TIME_LIMIT = 60.0
OF_AN_IMPORT = (
    "The verdict is about apportion's rules under the imported policy. Where Kueue, Volcano or KAI"
    " is known to differ, nothing is proved."
)


def verify(
    cluster: Cluster,
    policy: Policy | Imported,
    new_policy: Policy | Imported | None = None,
    *,
    new_cluster: Cluster | None = None,
    survive: Literal["node", "zone"] | None = None,
    accept: Sequence[str] = (),
    time_limit: float = DEFAULT_TIME_LIMIT,
    mend: bool = True,
) -> Verification:
    """Prove or refute a policy on a cluster or, with `new_policy`, the change to that one.

    With `new_cluster`, the change is also to that cluster.
    `survive` asks that guarantees still fit after the loss of any one node or zone. `accept`
    names results that are intended. What is not decided in `time_limit` seconds is `unknown`.
    With `mend`, any time that is left goes to finding edits that mend what is refuted.
    """
    expect("cluster", cluster, Cluster, "what load_cluster returns")
    expect("new_cluster", new_cluster, Cluster | None, "what load_cluster returns")
    given = [policy] if new_policy is None else [policy, new_policy]
    for each in given:
        expect("a policy", each, Policy | Imported, "what load_policy or import_policy returns")
    expect("accept", accept, list | tuple, "a list of strings")
    for name in accept:
        expect("each name in accept", name, str, "a string")
    expect("time_limit", time_limit, int | float, "a number of seconds")
    if not 0 <= time_limit < math.inf:
        raise InputError("", f"{time_limit} is not a number of seconds", field="time limit")
    if survive not in (None, "node", "zone"):
        fix = "use node or zone"
        raise InputError("", f"{show(survive)} is not a choice here", field="survive", fix=fix)
    for field, nodes in (("the cluster", cluster), ("the new cluster", new_cluster)):
        if nodes is not None and not nodes.nodes:
            fix = "add the output of `kubectl get nodes -o json`"
            raise InputError("", "holds no node", field=field, fix=fix)

    from apportion.sim.verification.summary import summarised
    from apportion.sim.verification.verify import verify as decide  # Only this command needs Z3.

    old, *new = (each.policy if isinstance(each, Imported) else each for each in given)
    sides = (given[0], cluster), (given[-1], new_cluster or cluster)
    gaps = [each.gaps_on(nodes) if isinstance(each, Imported) else None for each, nodes in sides]
    result = decide(
        cluster,
        old,
        *new,
        survive=survive,
        accept=tuple(accept),
        time_limit=time_limit,
        # Some numbers of an imported policy follow from others, and are in nobody's file.
        mend=mend and not isinstance(given[-1], Imported),
        gaps=gaps,
        new_cluster=new_cluster,
    )
    result = summarised(result, cluster, old, new[0] if new else None, new_cluster)
    if isinstance(policy, Imported) and isinstance(new_policy, Imported):
        result = replace(result, changes=(*(result.changes or ()), *_inexact(policy, new_policy)))
    imports = [each for each in given if isinstance(each, Imported)]
    return _with_findings(result, imports) if imports else result


def _with_findings(result: Verification, imports: Sequence[Imported]) -> Verification:
    """A missing flavor can explain any result, so it is not left among the notes."""
    warnings, notes = [], [OF_AN_IMPORT]
    for fidelity in (Fidelity.UNSUPPORTED, Fidelity.APPROXIMATED):
        findings = [each for one in imports for each in one.findings if each.fidelity is fidelity]
        for what, note in grouped(findings):
            if note.startswith(NO_SUCH_FLAVOR):
                warnings.append(f"{what}: {note}.")
            else:
                notes.append(f"{fidelity.capitalize()}: {what}: {note}.")
    assumes = dict.fromkeys(sentence for one in imports for sentence in one.assumes)
    return replace(
        result,
        warnings=(*warnings, *result.warnings),
        notes=(*notes, *result.notes),
        assumes=(*assumes, *result.assumes),
    )


def _inexact(old: Imported, new: Imported) -> Iterator[Change]:
    """A field that is not imported exactly can change and leave the policy as it was."""
    for one, other, how in ((new, old, "is now"), (old, new, "is no longer")):
        known = {(each.object, each.field, each.note) for each in other.inexact}
        for fidelity in (Fidelity.UNSUPPORTED, Fidelity.APPROXIMATED):
            own = (
                each
                for each in one.inexact
                if each.fidelity is fidelity and (each.object, each.field, each.note) not in known
            )
            yield from (Change(message=f"{what} {how} {fidelity}: {n}") for what, n in grouped(own))
