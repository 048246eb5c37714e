"""A proposer and a scout that are out to break the kernel, or to starve its jobs."""

from random import Random

from apportion.core.commit.kernel import commit
from apportion.core.reservations.calendar import Calendar
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.spec.model.proposal import Code, Offer, Proposal, ProposedStart, Refusal

_TRIES = 6


class CrashError(Exception):
    """The hostile proposer or scout has died."""


class Hostile:
    def __init__(self, dice: Random) -> None:
        self._dice = dice
        self._past = [Proposal()]

    def propose(self, state: State) -> Proposal:
        dice, mood = self._dice, self._dice.randrange(20)
        if mood == 0:
            raise CrashError
        if mood == 1 or not state.waiting or not state.nodes.all:
            return dice.choice(self._past)
        if mood == 2:
            return self._nonsense(state)
        starts = self._unfair(state)
        if mood < 6:
            starts += (self._guess(state, dice.choice(state.waiting)),)
        if starts:
            self._past.append(Proposal(starts))
        return Proposal(starts, optimal=True)

    def _unfair(self, state: State) -> tuple[ProposedStart, ...]:
        """Whatever the kernel lets through, so that any hole in its checks is used."""
        starts: tuple[ProposedStart, ...] = ()
        youngest_first = sorted(state.waiting, key=lambda job: -job.since)
        for _ in range(_TRIES):
            job = self._dice.choice(youngest_first[: self._dice.choice((2, len(youngest_first)))])
            start, aims = self._guess(state, job), self._dice.randrange(2)
            prey = self._prey(state, job, start) if aims else []
            start = ProposedStart.on(start.nodes) if aims else start
            while isinstance(result := commit(state, Proposal((*starts, start))), Refusal):
                if result.code is not Code.NODE_FULL or not prey:
                    break
                start = ProposedStart.on(start.nodes, (*start.victims, *prey.pop()))
            else:
                starts += (start,)
        return starts

    def _prey(self, state: State, job: Job, start: ProposedStart) -> list[list[str]]:
        """The jobs on its nodes that it outranks, or that borrow."""
        weak = (j for j in state.running if j.priority < job.priority or j in state.loans.borrowers)
        near = [j for j in weak if any(w.task.node in start.nodes.values() for w in j.tasks)]
        return [[work.name for work in j.tasks] for j in self._dice.sample(near, len(near))]

    def _guess(self, state: State, job: Job) -> ProposedStart:
        dice, hosts = self._dice, list(state.nodes.index)
        nodes = {work.name: work.task.nominated or dice.choice(hosts) for work in job.tasks}
        if dice.randrange(4) == 0:
            nodes = {name: dice.choice(hosts) for name in nodes}
        near = [work for work in state.staying if work.task.node in nodes.values()]
        victims = dice.sample(near, min(len(near), dice.choice((0, 0, 1, 1, 2))))
        if victims and (gang := state.job_of[victims[0]].gang) and dice.randrange(4):
            victims = gang.running
        return ProposedStart.on(nodes, tuple(work.name for work in victims))

    def _nonsense(self, state: State) -> Proposal:
        dice, tasks, hosts = self._dice, [*state.works, "no/such"], [*state.nodes.index, "nowhere"]
        nodes = {dice.choice(tasks): dice.choice(hosts) for _ in range(dice.randrange(3))}
        start = ProposedStart.on(nodes, tuple(dice.choices(tasks, k=dice.randrange(2))))
        return Proposal((start,) * dice.randint(1, 2))

    def scout(self, calendar: Calendar, job: Job) -> Offer | None:
        dice, state = self._dice, calendar.state
        if dice.randrange(30) == 0:
            raise CrashError
        hosts = [*state.nodes.index] * 5 + ["nowhere"]
        nodes = {work.name: dice.choice(hosts) for work in job.tasks if dice.randrange(20)}
        horizon = calendar.horizon()
        dues = (state.now - 1, state.now, dice.randint(state.now, horizon), horizon + 1000)
        return Offer(dice.choice(dues), nodes)
