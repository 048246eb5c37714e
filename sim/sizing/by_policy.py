"""A number of nodes passes if the policy's guarantees and expectations are proved with it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from apportion.proofs.policy.findings import Finding
from apportion.proofs.policy.model.smt import Deadline
from apportion.proofs.policy.properties.fit import Loss
from apportion.sim.sizing.node_group import NodeGroup
from apportion.sim.sizing.search import Outcome
from apportion.sim.verification.acceptance import Acceptance
from apportion.sim.verification.verify import Replayer, Verifier
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import Amounts, split_pool
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.claims import Claim, Gap
from apportion.spec.output.sizing import Failure
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import name_of
from apportion.spec.output.vocabulary import PLAN

_COUNTED = (Claim.FIT, Claim.RECLAIMABLE, "expect")
_MOST_REPLAYS = 5


class PolicyJudge:
    patience = 8

    def __init__(
        self,
        group: NodeGroup,
        policy: Policy,
        survive: Loss,
        accept: Sequence[str],
        clock: Deadline,
        gaps_on: Callable[[Cluster], Sequence[Gap]] = lambda _: (),
    ) -> None:
        """`gaps_on` gives what the policy's import left out."""
        self._gaps_on = gaps_on
        guarantees = (terms.guarantee or {} for terms in policy.tenants.values())
        if not policy.expect and not any(any(each.values()) for each in guarantees):
            cause = "the policy has no guarantee and no expectation, so any number would do"
            raise InputError("", cause, fix="add one, or give a workload and an objective")
        self._group, self._policy, self._survive, self._clock = group, policy, survive, clock
        self._acceptance = Acceptance(None, policy, accept)
        self.ample = ample_for(policy, group.room)

    def outcome(self, nodes: int) -> Outcome:
        cluster = self._group.cluster_with(nodes)
        seconds, gaps = self._clock.left(), [self._gaps_on(cluster)]
        verifier = Verifier(cluster, None, self._policy, self._survive, seconds, PLAN, gaps=gaps)
        self._clock.left()  # What the time limit left unknown says nothing of this number.
        bad = [
            each
            for each in verifier.findings
            if each.result.verdict != "proved" and not self._acceptance.judge(each.result).accepted
        ]
        counted = [each for each in bad if each.result.property in _COUNTED]
        others = [name_of(each.result) for each in bad if each.result.property not in _COUNTED]
        note = f"Not counted here, and not proved with that many nodes: {show_names(others)}."
        return Outcome(
            failing=tuple(name_of(each.result) for each in counted),
            explain=partial(self._explain, cluster, counted),
            rules_out_fewer=any(any(each.excess.values()) for each in counted),
            fewer_may_help=all(each.about.claim is Claim.AT_MOST for each in counted),
            notes=(note,) * bool(others),
        )

    def _explain(
        self, cluster: Cluster, findings: Sequence[Finding], names: Collection[str]
    ) -> list[Failure]:
        replayer, failures = Replayer(cluster, self._policy, self._policy, self._clock), []
        for at, finding in enumerate(each for each in findings if name_of(each.result) in names):
            result = finding.result
            verdict, message = result.verdict, result.message
            if finding.needs_replay and at < _MOST_REPLAYS:
                result = replayer.pursue(finding)
                verdict, message = result.verdict, result.message
            elif finding.needs_replay:
                verdict, message = "unknown", f"by amounts alone {message}; it was not replayed"
            failures.append(
                Failure(
                    name=name_of(result),
                    verdict="refuted" if verdict == "refuted" else "unknown",
                    message=message,
                    fix=result.fix,
                )
            )
        return failures


def ample_for(policy: Policy, room: Amounts) -> int:
    """Nodes that hold every amount in the policy at once, even after the loss of half of them."""
    needs: dict[str, int] = {}
    for amounts in _amounts(policy):
        for key, amount in amounts.items():
            resource = split_pool(key)[0]
            needs[resource] = needs.get(resource, 0) + amount
    nodes = [-(-needs.get(resource, 0) // each) for resource, each in room.items()]
    return 2 * max([1, *nodes]) + 2


def _amounts(policy: Policy) -> Iterator[Amounts]:
    for terms in policy.tenants.values():
        yield from (terms.guarantee or {}, terms.limit, terms.borrowing_limit)
        yield from terms.class_limits.values()
    yield from (terms.headroom for terms in policy.classes.values())
    for each in policy.expect:
        yield each.always_gets
        yield {key: amount * each.tasks for key, amount in each.request.items()}
