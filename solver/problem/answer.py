"""What a search found, and how much of that it proved."""

from dataclasses import dataclass

from apportion.core.state.draft import Start


@dataclass(frozen=True, slots=True)
class Answer:
    starts: list[Start] | None  # A whole plan.
    proved: bool  # That there is none, or that none has cheaper victims.
    fewest_victims: int = 0


UNKNOWN = Answer(None, proved=False)
