"""Two questions for CP-SAT: can these jobs be added to a draft, and how at the least cost?

CP-SAT takes a third of a second to import, so that waits until a question is asked.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from apportion.core.draft import Start
from apportion.core.jobs import Job
from apportion.solver.effort import Effort
from apportion.solver.greedy import Greedy
from apportion.solver.layout import Scope


@dataclass(frozen=True, slots=True)
class Answer:
    starts: list[Start] | None  # Every start of the draft, with the jobs added.
    proved: bool
    fewest_victims: int = 0


UNKNOWN = Answer(None, proved=False)


@dataclass(frozen=True, slots=True)
class Query:
    greedy: Greedy
    jobs: Sequence[Job]
    scope: Scope
    quiet: Collection[Job] = ()  # Jobs that may have no victims of their own.
    evictor: Job | None = None  # A job that must have some.

    def feasible(self, effort: Effort) -> Answer:
        from apportion.solver.answers import Answerer

        return Answerer(self).feasible(effort)

    def cheapest(self, effort: Effort, hint: Sequence[Start], *, packing: bool = True) -> Answer:
        from apportion.solver.answers import Answerer

        return Answerer(self).cheapest(effort, hint, packing=packing)
