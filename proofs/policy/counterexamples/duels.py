"""Plays for two jobs that want the same node. Each gives likely ones first; the replay decides."""

from collections.abc import Iterator
from itertools import product

from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.script import HOUR, Script, round_unit
from apportion.proofs.policy.findings import Evicts, Play, Starves, WaitsLonger
from apportion.proofs.policy.model.survey import Group, Survey
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import Node
from apportion.spec.model.events import EvictionReason


def _arenas(survey: Survey, one: Work, other: Work) -> Iterator[tuple[str, Group, Node]]:
    """A resource that both can get, devices first, and the node that has most of it."""
    for resource in survey.resources:
        shared = set(survey.places(other, resource)) if resource != SLOTS else set()
        for group in (group for group in survey.places(one, resource) if group in shared):
            yield resource, group, max(group.nodes, key=lambda n: n.allocatable.get(resource, 0))


def _challenges(
    survey: Survey, script: Script, work: Work, resource: str, group: Group, node: Node
) -> Iterator[tuple[dict[str, int], bool]]:
    """Requests that do not fit beside what runs on the node; or do, but for a port."""
    free, size = script.free(node, resource), node.allocatable[resource]
    unit = round_unit(resource, size - free)
    if free + unit <= min(size, survey.most(work, group, resource)):
        yield {resource: free + unit}, False
    held = (
        r
        for v in reversed(work.tenant.path)
        for r in survey.resources
        if group.keys(v.guarantee, r)
    )
    for wanted in dict.fromkeys([resource, *held]):
        if most := min(survey.most(work, group, wanted), node.allocatable.get(wanted, 0)):
            yield {wanted: round_unit(wanted, most)}, True


def _bouts(
    survey: Survey,
    holder: Work,
    standing: int | None,
    challenger: Work,
    at: int,
    durations: tuple[int | None, int | None],
) -> Iterator[tuple[Script, list[str], str]]:
    """The script, the holder's jobs and the challenger's. The holder has no deeper `standing`."""
    deeper = () if standing is None else holder.tenant.path[standing:]
    arenas = list(_arenas(survey, holder, challenger))
    for by_port, (resource, group, node) in product((False, True), arenas):
        seated = [v.guarantee[key] for v in deeper for key in group.keys(v.guarantee, resource)]
        size = min(node.allocatable[resource], survey.most(holder, group, resource))
        unit, ballast = round_unit(resource, size), max(seated, default=0)
        for amount in dict.fromkeys((unit,) if by_port else (size, unit)):
            script = Script(survey)
            last = script.add(holder, {resource: amount}, [node], duration=durations[0])
            if amount <= ballast:  # It comes second, so that the rest takes the seats.
                script.delay(last, survey.policy.tick)
                rest = ballast + unit - amount
                script.fill(holder, resource, rest, group.nodes, duration=durations[0])
            held = [job.name for job in script.jobs]
            for request, clashes in _challenges(survey, script, challenger, resource, group, node):
                if clashes == by_port:
                    bout = script.copy()
                    name = bout.add(challenger, request, [node], at=at, duration=durations[1])
                    if clashes:
                        bout.clash(last, name)
                    yield bout, held, name


def evictions(
    survey: Survey,
    victim: Work,
    standing: int | None,
    evictor: Work,
    reason: EvictionReason,
    before: int | None,
) -> Iterator[Play]:
    tick = survey.policy.tick
    at = victim.min_runtime + -victim.min_runtime % tick + tick * (1 + (before is None))
    wait = (survey.policy.aging or 0) + 2 * victim.terms.term
    stays = at + HOUR + wait * (reason is EvictionReason.STARVATION)
    for script, held, _ in _bouts(survey, victim, standing, evictor, at, (stays, tick)):
        yield Play(tuple(script.jobs), Evicts(tuple(held), reason, before))


def starvations(survey: Survey, blocker: Work, starved: Work) -> Iterator[Play]:
    """One job that never goes."""
    tick = survey.policy.tick
    for script, _, name in _bouts(survey, blocker, None, starved, 2 * tick, (None, tick)):
        yield Play(tuple(script.jobs), Starves((name,)))


def longer_waits(survey: Survey, blocker: Work, waiter: Work, stays: int) -> Iterator[Play]:
    tick = survey.policy.tick
    for script, _, name in _bouts(survey, blocker, None, waiter, 2 * tick, (stays, tick)):
        yield Play(tuple(script.jobs), WaitsLonger(name))


def overtakings(
    survey: Survey, small: Work, large: Work, within: int, endless: Work | None = None
) -> Iterator[Play]:
    """A job that needs a whole node never finds it empty. `endless` work there bars a promise."""
    tick = survey.policy.tick
    for resource, group, node in _arenas(survey, small, large):
        if 2 < (size := node.allocatable[resource]) <= survey.most(large, group, resource):
            script, unit = Script(survey), round_unit(resource, size // 3)
            if endless:
                script.add(endless, {resource: unit}, [node])
            if script.stream(small, {resource: unit}, [node], within + 2 * tick):
                name = script.add(large, {resource: size}, [node], at=tick, duration=tick)
                yield Play(tuple(script.jobs), Starves((name,), within))
