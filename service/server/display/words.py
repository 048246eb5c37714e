"""The kernel's and the verifier's sentences, for readers who have jobs and tasks but no pods."""

import re
from functools import lru_cache

from msgspec.structs import replace

from apportion.spec.output.verification import Verification

# Phrases and not single words, since a tenant, a job or a node may be named `pod`.
_PHRASES = {
    r"(starts|needs) (\d+) pods( at once|:)": r"\1 \2 tasks\3",
    r"(\d) (protected|running) pod": r"\1 \2 task",
    r" 1 pods\b": " 1 task slot",
    r"( [\d,]+) pods\b": r"\1 task slots",
    r"short of pods\b": "short of task slots",
    r"a pod slot": "a task slot",
    r"by its nodeSelector": "by its `node_selector`",
    r"its pod affinity or gang": "the rest of its gang",
    r"the input holds no node": "no node has joined",
    r"add the nodes to the input": "start an agent",
    r"loosen the PodDisruptionBudget (.+), or wait until it allows more": (
        r"wait for jobs of the budget \1 to end or to run again"
    ),
    r"as a DaemonSet, static or system-critical pod is": "at a system-critical priority is",
    r"It has no owner, so nothing will recreate it": "It is not safe to repeat, so it ends",
    r"The server can recreate it": "It can run again",
    r", and the cluster has no such PriorityClass": "",
    r", a disruption budget, (an `eviction_budget` above 0) or a ResourceQuota": (
        r", a disruption budget or \1"
    ),
    r"A pod's grace": "A job's grace",
    r"\bpods (are system-critical|of these classes|that set a deadline)": r"jobs \1",
    r"the namespaces that no tenant owns": "the tenants that the policy does not name",
    r"\bnamespace(s?) that the policy does not": r"tenant\1 that the policy does not",
}


@lru_cache(maxsize=1024)
def plain(text: str) -> str:
    for phrase, instead in _PHRASES.items():
        text = re.sub(phrase, instead, text)
    return text


def plain_verification(found: Verification) -> Verification:
    results = (
        replace(each, message=plain(each.message), fix=each.fix and plain(each.fix))
        for each in found.results
    )
    return replace(
        found,
        results=tuple(results),
        warnings=tuple(map(plain, found.warnings)),
        notes=tuple(map(plain, found.notes)),
        assumes=tuple(map(plain, found.assumes)),
    )
