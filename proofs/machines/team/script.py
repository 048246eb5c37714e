"""A run as plain steps, which can be played again with some left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations

from apportion.proofs.machines.subject import Subject, ViolationError
from apportion.proofs.machines.team.judge import FaultError, Judge
from apportion.proofs.machines.team.rehearsal import SHORT_WAIT, Rehearsal
from apportion.proofs.machines.team.runs import StoryError
from apportion.proofs.machines.team.submissions import Submission

_MOST_REPLAYS = 300


@dataclass(frozen=True)
class Submit:
    job: Submission
    keys: tuple[int, ...]  # One for each copy. Unlike names, they outlast the loss of other steps.


@dataclass(frozen=True)
class End:
    key: int
    succeeded: bool


@dataclass(frozen=True)
class Lose:
    node: str
    seconds: int


@dataclass(frozen=True)
class Wait:
    seconds: int
    most_passes: int


@dataclass(frozen=True)
class Audit:
    pass


Step = Submit | End | Lose | Wait | Audit


class ScriptError(StoryError):
    def __init__(self, ending: str, player: "Player") -> None:
        narrator = player.rehearsal.narrator
        narrator.say(player.rehearsal.now, ending)
        super().__init__(ending, narrator.story())
        self.steps, self.size = player.steps, (len(narrator.lines), len(player.steps))


class Player:
    def __init__(self, subject: Subject, judge: Judge) -> None:
        self.rehearsal = Rehearsal(subject, judge)
        self.steps: list[Step] = []
        self.names: dict[int, str] = {}

    def play(self, step: Step) -> None:
        self.steps.append(step)
        try:
            self._perform(step)
            self.rehearsal.wait(0, SHORT_WAIT)
        except FaultError as fault:
            raise ScriptError(str(fault), self) from fault.__cause__
        except ViolationError as violation:
            ending = f"apportion breaks a rule of its own, which is a bug in it: {violation}"
            raise ScriptError(ending, self) from violation

    def live_keys(self) -> list[int]:
        jobs = set(self.rehearsal.jobs())
        return [key for key, name in self.names.items() if name in jobs]

    def _perform(self, step: Step) -> None:
        rehearsal = self.rehearsal
        match step:
            case Submit():
                names = rehearsal.submit(step.job, len(step.keys))
                self.names.update(zip(step.keys, names, strict=True))
            case End() if step.key in self.live_keys():
                rehearsal.end(self.names[step.key], succeeded=step.succeeded)
            case Lose():
                rehearsal.lose_node(step.node, step.seconds)
            case Wait():
                rehearsal.wait(step.seconds, step.most_passes)
            case Audit():
                rehearsal.audit()


def shortened(subject: Subject, judge: Judge, error: ScriptError) -> ScriptError:
    """Hypothesis shrinks choices, and leaves needless steps in: this shrinks the story itself.

    It makes up no job, so the story stays one that the team's strategy could have drawn.
    """
    tried: set[str] = set()
    edits = _edits(error.steps)
    while len(tried) < _MOST_REPLAYS and (steps := next(edits, None)) is not None:
        if repr(steps) in tried:
            continue
        tried.add(repr(steps))
        player = Player(subject, judge)
        try:
            for step in steps:
                player.play(step)
        except ScriptError as again:
            if again.size < error.size:
                error, edits = again, _edits(again.steps)
    return error


def _edits(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The boldest first."""
    submits = [(n, step) for n, step in enumerate(steps) if isinstance(step, Submit)]
    for width in (8, 4, 2, 1):
        for first in range(0, len(steps), width):
            yield [*steps[:first], *steps[first + width :]]
    for n, step in submits:
        for keys in (step.keys[:1], step.keys[-1:], step.keys[:-1], step.keys[1:]):
            if keys and keys != step.keys:
                yield [*steps[:n], replace(step, keys=keys), *steps[n + 1 :]]
    for pair in combinations(range(len(steps)), 2):
        yield [step for n, step in enumerate(steps) if n not in pair]
    for (n, kept), (gone, other) in permutations(submits, 2):
        joined = [*steps[:n], replace(kept, keys=kept.keys + other.keys), *steps[n + 1 :]]
        yield joined[:gone] + joined[gone + 1 :]
