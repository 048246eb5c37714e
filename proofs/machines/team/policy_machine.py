"""The machine that a team runs on its own policy and cluster."""

import sys
from typing import ClassVar

from hypothesis import note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from apportion.proofs.machines.subject import Subject
from apportion.proofs.machines.team.judge import Judge
from apportion.proofs.machines.team.rehearsal import SHORT_WAIT
from apportion.proofs.machines.team.runs import StoryError
from apportion.proofs.machines.team.script import Audit, End, Lose, Player, Submit, Wait
from apportion.proofs.machines.team.submissions import Submission, durations, known
from apportion.proofs.machines.team.view import UNLISTED, View
from apportion.spec.errors import InputError

_PICKS = st.integers(0, 15)
_COPIES = st.sampled_from((1, 2, 1, 3, 8))
_MOST_TASKS = 30  # Beyond it nothing more is drawn, so that passes stay quick.
_LARGEST_GANG = 1000


class PolicyMachine(RuleBasedStateMachine):
    """A subclass may use `view`, `submit` and `wait` in its own rules and invariants."""

    _subject: ClassVar[Subject]
    _judge: ClassVar[Judge]
    _submissions: ClassVar[st.SearchStrategy[Submission]]
    _outages: ClassVar[bool]

    def __init__(self) -> None:
        super().__init__()
        self._player = Player(self._subject, self._judge)
        self._durations = durations(self._subject.policy)
        self._handled = sys.exception()

    @property
    def view(self) -> View:
        return self._player.rehearsal.view()

    def submit(self, submission: Submission) -> None:
        _check(submission, self._subject)
        self._submit(submission, 1)

    def wait(self, seconds: int) -> None:
        self._player.play(Wait(seconds, most_passes=sys.maxsize))

    def _submit(self, submission: Submission, copies: int) -> None:
        first = len(self._player.names)
        self._player.play(Submit(submission, tuple(range(first, first + copies))))

    def _draw_job(self, data: st.DataObject) -> None:
        submission, copies = data.draw(self._submissions), data.draw(_COPIES)
        _check(submission, self._subject)
        if (room := _MOST_TASKS - len(self._player.rehearsal.picture.tasks)) > 0:
            self._submit(submission, max(1, min(copies, room // 3 // submission.tasks)))

    def _pause(self, data: st.DataObject) -> None:
        if seconds := data.draw(st.just(0) | st.sampled_from(self._durations)):
            self._player.play(Wait(seconds, SHORT_WAIT))

    @initialize(data=st.data())
    def _begin(self, data: st.DataObject) -> None:
        self._draw_job(data)

    @rule(data=st.data())
    def _arrive(self, data: st.DataObject) -> None:
        self._draw_job(data)

    @rule(data=st.data())
    def _arrive_later(self, data: st.DataObject) -> None:
        self._pause(data)
        self._draw_job(data)

    @rule(pick=_PICKS, fails=st.booleans(), data=st.data())
    def _end(self, pick: int, fails: bool, data: st.DataObject) -> None:
        if keys := self._player.live_keys():
            self._player.play(End(keys[pick % len(keys)], succeeded=not fails))
        self._pause(data)

    @precondition(lambda self: self._outages)
    @rule(pick=_PICKS, data=st.data())
    def _lose_node(self, pick: int, data: st.DataObject) -> None:
        nodes = list(self._subject.cluster.nodes)
        seconds = data.draw(st.sampled_from(self._durations))
        self._player.play(Lose(nodes[pick % len(nodes)], seconds))
        self._pause(data)

    def teardown(self) -> None:
        if (error := sys.exception()) is self._handled:
            self._player.play(Wait(2 * self._durations[-1], 2 * SHORT_WAIT))
            self._player.play(Audit())
        elif isinstance(error, Exception) and not isinstance(error, StoryError):
            note(self._player.rehearsal.narrator.story())


def policy_machine(
    subject: Subject, judge: Judge, submissions: st.SearchStrategy[Submission], *, outages: bool
) -> type[PolicyMachine]:
    class Machine(PolicyMachine):
        _subject, _judge, _submissions, _outages = subject, judge, submissions, outages

    return Machine


def _check(job: Submission, subject: Subject) -> None:
    """A team's own strategy may make anything."""
    if not isinstance(job, Submission):
        raise TypeError(f"what is submitted must be a Submission, not {type(job).__name__}")
    known("tenant", job.tenant, [*subject.policy.tenants, UNLISTED])
    known("class", job.class_name, [*subject.policy.classes, *subject.cluster.classes, ""])
    resources = sorted({key for node in subject.cluster.nodes.values() for key in node.allocatable})
    numbers = [
        ("tasks", job.tasks, 1),
        ("duration", 1 if job.duration is None else job.duration, 1),
    ]
    numbers += ((known("resource", key, resources), n, 0) for key, n in job.request.items())
    for field, value, least in numbers:
        if not isinstance(value, int) or value < least:
            cause = f"{value!r} is not a whole number of at least {least}"
            raise InputError("", cause, subject="Submission", field=field)
    if job.tasks > _LARGEST_GANG:
        cause = f"{job.tasks:,} is more than {_LARGEST_GANG:,}"
        raise InputError("", cause, subject="Submission", field="tasks")
