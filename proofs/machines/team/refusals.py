"""The kernel's refusals, for the author of a proposer."""

import re

from apportion.spec.model.proposal import Code, Refusal

_WORDS = {
    Code.UNKNOWN_NODE: "there is no such node",
    Code.NAMED_TWICE: "it is started or evicted twice",
    Code.VICTIM_NOT_RUNNING: "its victim does not run",
    Code.CLASS_FORBIDDEN: "its tenant may not use its class",
    Code.BORROWS_FOR_GOOD: "it could never be evicted, yet would borrow what is guaranteed",
    Code.ENDLESS_IN_BOUNDED_POOL: "it neither ends nor yields, and the node is in the bounded pool",
    Code.VICTIM_PROTECTED: "its victim is not preemptible, or not yet",
    Code.VICTIM_NOT_OUTRANKED: "it has no right to evict its victim",
    Code.BUDGET_EXCEEDED: "a budget allows no more evictions",
    Code.NODE_FULL: "the node is too full",
    Code.LIMIT_EXCEEDED: "it would pass a limit",
    Code.ROOM_HELD: "the room is held for another job",
    Code.ROOM_PROMISED: "the room is promised to or reserved for another job",
    Code.VICTIM_NOT_NEEDED: "it would fit without this victim",
}
# The kernel's detail is worded for pods, of which the machines' jobs have no gates or affinities.
_WITHOUT_DETAIL = {
    Code.UNKNOWN_TASK: "it does not wait",
    Code.NOT_READY: "its cooldown or retry delay is not over",
    Code.AFFINITY_UNMET: "its tasks break `required_topology` or `one_pool_per_role`",
}


def in_words(refusal: Refusal) -> str:
    code, detail = refusal.code, re.sub(r"^(\w+)@\S+", r"\1", refusal.detail)  # Without its claim.
    if code in _WITHOUT_DETAIL:
        return f"{_WITHOUT_DETAIL[code]} ({code.name})"
    return f"{_WORDS.get(code, 'it is refused')} ({code.name}{': ' if detail else ''}{detail})"
