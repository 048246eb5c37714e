"""The check before a change of policy goes live."""

from collections.abc import Sequence

from msgspec.structs import replace

from apportion.sim.verification.verify import Replayer, Verifier, worst
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.verification import Result, Verification, name_of
from apportion.spec.output.vocabulary import PLAN, Vocabulary


def newly_broken(
    cluster: Cluster, old: Policy, new: Policy, time_limit: float = 60, words: Vocabulary = PLAN
) -> Verification:
    """The verification of a change, which accepts what was refuted of the old policy already.

    Guarantees that did not fit, and now exceed their room by more, are not accepted.
    """
    case = Verifier(cluster, old, new, None, time_limit, words)
    change = case.report(())
    if change.verdict == "proved":
        return change
    known = _old_faults(case, change.results, Replayer(cluster, old, old, case.clock))
    results = tuple(
        replace(result, accepted=True, message=f"as under the old policy, {result.message}")
        if result.verdict != "proved" and name_of(result) in known
        else result
        for result in change.results
    )
    return replace(change, verdict=worst(results), results=results)


def _old_faults(case: Verifier, results: Sequence[Result], under_old: Replayer) -> set[str]:
    """The names of the results that fail no worse than they did under the old policy."""
    failing = [each for each in results if each.verdict != "proved"]
    # A bound that is lost refutes `no-longer-wait`. Any other wait had none before.
    lost = {each.subject for each in failing if each.property == "no-longer-wait"}
    waits = {name_of(r) for r in failing if r.property == "bounded-wait" and r.subject not in lost}
    failing = [each for each in failing if name_of(each) not in waits]
    shown = {name_of(each) for each in failing if each.verdict == "refuted" and not each.accepted}
    known = {}
    for was in case.analysis.of_old({each.property for each in failing}):
        name = name_of(was.result)
        # What was only suspected then does not excuse what is shown now.
        result = under_old.pursue(was) if was.needs_replay and name in shown else was.result
        if result.verdict == "refuted":
            known[name] = was.excess
    for finding in (each for each in case.findings if each.result.property == "guarantees-fit"):
        before = known.get(name := name_of(finding.result), {})
        is_worse = any(amount > before.get(key, -1) for key, amount in finding.excess.items())
        if is_worse or finding.result.verdict == "unknown":
            known.pop(name, None)
    return {*known, *waits}
