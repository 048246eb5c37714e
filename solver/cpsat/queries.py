"""Two questions for CP-SAT: can these jobs be added to a draft, and how at the least cost?

The relaxed model goes first: it is far smaller, and usually right. CP-SAT takes a third of a
second to import, so the searches import this module only when they have a question.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from apportion.core.commit.kernel import review
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.solver.cpsat.model import Model, TooLargeError, one_by_one
from apportion.solver.cpsat.sequence import Sequenced
from apportion.solver.cpsat.stages import Solved, optimise, solve, suggest
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Layout, Scope, realise
from apportion.solver.preemption.tidy import without_spare_victims
from apportion.solver.problem.answer import UNKNOWN, Answer
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.shapes import equal_tasks
from apportion.spec.model.proposal import Refusal

_LARGEST_SEQUENCE = 6000  # Jobs times victims, plus tasks times nodes.


@dataclass(frozen=True, slots=True)
class Query:
    greedy: Greedy
    jobs: Sequence[Job]
    scope: Scope
    quiet: Collection[Job] = ()  # Jobs that may have no victims of their own.
    evictor: Job | None = None  # A job that must have some.

    def feasible(self, effort: Effort) -> Answer:
        return self._ask(lambda model: solve(model, effort))

    def cheapest(self, effort: Effort, hint: Sequence[Start]) -> Answer:
        def run(model: Model) -> Solved:
            suggest(model, hint)
            return optimise(model, effort)

        return self._ask(run)

    def _ask(self, run: Callable[[Model], Solved]) -> Answer:
        greedy = self.greedy
        reach = greedy.candidates.within_reach(job for job in self.jobs if job not in self.quiet)
        scope = Scope(self.scope.nodes, self.scope.victims & reach)
        try:
            relaxed = Model(greedy, equal_tasks(greedy.state, self.jobs, by_limits=True), scope)
            solved = run(relaxed)
            if solved.solver is None:
                return Answer(None, solved.proved)
            if starts := self._realised(relaxed.layout(solved.solver)):
                return Answer(starts, solved.proved, solved.fewest_victims)
            size = sum(len(g) * len(c) for g, c in zip(relaxed.groups, relaxed.counts, strict=True))
            if size + len(self.jobs) * len(relaxed.gone) > _LARGEST_SEQUENCE:
                return UNKNOWN
            return self._ask_in_sequence(run, scope)
        except TooLargeError:
            return UNKNOWN

    def _realised(self, layout: Layout) -> list[Start] | None:
        starts = realise(self.greedy, self.jobs, layout, self.quiet)
        if starts and self.evictor and not any(s.victims for s in starts if s.job is self.evictor):
            return None
        return starts

    def _ask_in_sequence(self, run: Callable[[Model], Solved], scope: Scope) -> Answer:
        greedy = self.greedy
        model = Model(greedy, one_by_one(self.jobs), scope)
        sequenced = Sequenced(model, self.jobs, self.quiet)
        if self.evictor:
            model.cp.add_bool_or(sequenced.evicts[self.evictor].values())
        solved = run(model)
        if solved.solver is None:
            return Answer(None, solved.proved)
        starts = [*greedy.draft.starts, *sequenced.starts(solved.solver)]
        if victims_of(greedy.draft.starts):  # The new victims may have made earlier ones needless.
            count = len(greedy.draft.entries)
            greedy.load(starts)
            starts = without_spare_victims(greedy.draft, greedy.costs)
            greedy.rewind(count)
        if isinstance(review(greedy.state, starts), Refusal):
            return UNKNOWN
        return Answer(starts, solved.proved, solved.fewest_victims)
