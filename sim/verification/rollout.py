"""The check before a change of policy goes live."""

import time
from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace

from apportion.core.state.state import State
from apportion.sim.verification.alike import without_figures
from apportion.sim.verification.fingerprints import fingerprint, is_empty
from apportion.sim.verification.summary import summarised
from apportion.sim.verification.verify import Verifier, worst
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.claims import OF_A_CHANGE, Claim
from apportion.spec.output.verification import Result, Verification, name_of
from apportion.spec.output.vocabulary import PLAN, Vocabulary

REVERT = "This policy was in force before, so going back to it needs no `accept`."
FIRST = "This is the cluster's first policy, so what it changes needs no `accept`."

_Excuse = Callable[[Result], bool]


def newly_broken(
    cluster: Cluster,
    old: Policy,
    new: Policy,
    time_limit: float = 60,
    words: Vocabulary = PLAN,
    earlier: Collection[str] = (),
) -> Verification:
    """The verification of a change, which accepts what is no news to those who run the cluster.

    `earlier` has the fingerprints of the policies that were in force before the old one.
    """
    ends = time.monotonic() + time_limit
    case = Verifier(cluster, old, new, None, time_limit, words)
    found = case.report(())
    if found.verdict != "proved":
        stopped = _stopped_at_once(cluster, old, new)

        def is_reversible(result: Result) -> bool:
            return result.property != Claim.RUNNING_WORK or result.subject not in stopped

        def is_of_the_change(result: Result) -> bool:
            # Before a node has joined, no guarantee could fit.
            return is_reversible(result) and (result.property in OF_A_CHANGE or not cluster.nodes)

        # Nearly every cluster began with an empty policy, and one is easily given by mistake.
        if (mark := fingerprint(new)) in earlier and not is_empty(mark):
            found = _excused(found, is_reversible, "as in a revert", REVERT)
        elif all(map(is_empty, (fingerprint(old), *earlier))):
            found = _excused(found, is_of_the_change, "as in a first policy", FIRST)
    if any(_fails(each) and each.property not in OF_A_CHANGE for each in found.results):
        before = Verifier(cluster, None, old, None, max(0, ends - time.monotonic()), words)
        faults = _OldFaults(before, case, old, found, ends)
        found = _excused(found, faults.excuses, "as under the old policy")
    return summarised(found, cluster, old, new)


def _fails(result: Result) -> bool:
    return result.verdict != "proved" and not result.accepted


def _excused(found: Verification, excuse: _Excuse, why: str, *notes: str) -> Verification:
    results = tuple(
        replace(result, accepted=True, message=f"{why}, {result.message}")
        if _fails(result) and excuse(result)
        else result
        for result in found.results
    )
    return replace(found, verdict=worst(results), results=results, notes=(*notes, *found.notes))


def _stopped_at_once(cluster: Cluster, old: Policy, new: Policy) -> set[str]:
    """The tenants with running work that only the new policy ends. Nothing could undo that."""

    def overdue(policy: Policy) -> dict[str, str]:
        state = State(cluster, policy, cluster.observed)
        return {
            work.name: work.tenant.name
            for work in state.staying
            if (most := work.terms.max_runtime) is not None
            if not work.system and work.runtime(state.now) >= most
        }

    already = overdue(old)
    return {tenant for task, tenant in overdue(new).items() if task not in already}


class _OldFaults:
    """What failed under the old policy, as an excuse for what fails no worse now."""

    def __init__(
        self, before: Verifier, now: Verifier, old: Policy, found: Verification, ends: float
    ) -> None:
        self._results = {name_of(each): each for each in before.report(()).results}
        self._was_in_time = time.monotonic() < ends
        self._excess = _excess(before), _excess(now)
        self._had_bounds = old.binds_promises
        self._lost_bounds = {
            each.subject
            for each in found.results
            if each.property == Claim.NO_LONGER_WAIT and each.verdict != "proved"
        }

    def excuses(self, result: Result) -> bool:
        was = self._results.get(name := name_of(result))
        if result.property == Claim.BOUNDED_WAIT and was is None:  # It had no bound to lose.
            is_new = self._had_bounds and result.verdict == "unknown"
            return not is_new and result.subject not in self._lost_bounds
        if was is None or was.verdict == "proved":
            return False
        if was.verdict == "unknown":
            # Two time limits are not one cause: neither says what would have been found.
            causes = {without_figures(each.message) for each in (was, result)}
            return result.verdict == "unknown" and self._was_in_time and len(causes) == 1
        if result.property != Claim.FIT:
            return True
        before, after = (each.get(name, {}) for each in self._excess)
        is_worse = any(amount > before.get(key, -1) for key, amount in after.items())
        return result.verdict == "refuted" and not is_worse


def _excess(case: Verifier) -> dict[str, Mapping[str, int]]:
    return {name_of(each.result): each.excess for each in case.findings}
