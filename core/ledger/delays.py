"""A cycle on a cluster that takes one write at a time: what must wait, and what to remember."""

from collections import defaultdict
from collections.abc import Iterator

from apportion.core.commit.holds import holds_of
from apportion.core.cycle import Outcome
from apportion.core.ledger.time_outs import spared
from apportion.core.state.backlog import unit_of
from apportion.core.state.jobs import Job
from apportion.core.state.observed.facts import Facts
from apportion.spec.model import events as kinds
from apportion.spec.model.events import Event
from apportion.spec.model.observations import GangUnsettled, Nominated, Observation

# In a placement's `after`, where no task can have such a name.
AWAITS_VOLUME, AWAITS_RETRY = "a volume", "another try"

_MOST_UNSETTLED = 10_000  # Members of gangs, which must fit in the stored state.


def feasible(facts: Facts, outcome: Outcome) -> Iterator[Event]:
    """A start that cannot be made yet keeps its room, as if it waited for a victim."""
    delays, left_running = _delays(facts, outcome), spared(facts, outcome)
    for event in outcome.events:
        match event:
            case kinds.Placed(after=()) if delay := delays.get(unit_of(facts.tasks[event.task])):
                yield kinds.Placed(
                    at=event.at, task=event.task, node=event.node, after=(delay,), until=None
                )
            case kinds.Borrowed() if unit_of(task := facts.tasks[event.task]) in delays:
                if task.node:
                    yield event
            case kinds.TimedOut() if event.task in left_running:
                if facts.tasks[event.task].until is None:
                    yield kinds.Rebooked(at=event.at, task=event.task, until=event.until)
            case _:
                yield event


def _delays(facts: Facts, outcome: Outcome) -> dict[str, str]:
    delays: dict[str, str] = {}
    unsettled = sum(len(each.members) for each in facts.unsettled.values())
    begun: set[str] = set()
    incomplete: dict[str, str] = {}
    for work in (work for work, event in outcome.placed.items() if not event.after):
        each, unit, gang = facts.tracked[work.name], unit_of(work.task), work.task.gang
        if each.seen.stands_in:
            incomplete[unit] = AWAITS_RETRY
        elif each.seen.awaits_volume:
            delays[unit] = AWAITS_VOLUME
        elif outcome.before.now < each.left_until or (
            gang and gang not in begun and unsettled >= _MOST_UNSETTLED
        ):
            delays[unit] = AWAITS_RETRY
        elif gang:
            begun.add(gang)
            unsettled += 1
    return delays | incomplete


def sequels(outcome: Outcome) -> Iterator[Observation]:
    """What a new leader needs, to complete or undo the writes of this cycle."""
    state, now = outcome.before, outcome.before.now
    starting: dict[str, list[Job]] = defaultdict(list)
    held = {
        work.name: work.task.nominated
        for start in holds_of(outcome.draft.state).nominations
        for work in start.job.tasks
    }
    for work, event in outcome.placed.items():
        if event.after:
            held[work.name] = event.node
        elif work.task.gang:
            starting[work.task.gang].append(state.job_of[work])
    for gang, jobs in starting.items():
        if (largest := max(jobs, key=lambda job: len(job.tasks))).tasks[1:]:
            members = tuple(work.name for work in largest.tasks)
            yield GangUnsettled(at=now, gang=gang, members=members, starting=True)
        for work in (w for job in dict.fromkeys(jobs) for w in job.tasks) if jobs[1:] else ():
            held[work.name] = outcome.placed[work].node
            yield Nominated(at=now, task=work.name, node=held[work.name])
    victims: dict[str, list[str]] = defaultdict(list)
    for work in outcome.evicted:
        if work.task.gang and state.gangs[work.task.gang].is_joint:
            victims[work.task.gang].append(work.name)
    for gang, names in victims.items():
        yield GangUnsettled(at=now, gang=gang, members=tuple(names), starting=False)
    for job in outcome.draft.state.waiting:
        for work in job.tasks:
            if work.task.nominated and work.name not in held:
                yield Nominated(at=now, task=work.name, node=None)
