"""Pod affinity and spread as CP-SAT constraints. Both hold as each task is placed."""

from collections import defaultdict
from collections.abc import Mapping

from ortools.sat.python.cp_model import IntVar, LinearExpr

from apportion.core.state.affinity.relations import NO_DOMAIN, Mark, Skew, Ties
from apportion.core.state.jobs import Job
from apportion.core.state.work import Work
from apportion.solver.cpsat.model import Model, Terms, weighted

_MOST_TASKS = 2**31


def add_neighbour_rules(
    model: Model,
    nodes: Mapping[Work, Mapping[int, IntVar]],
    evicts: Mapping[Job, Mapping[Work, IntVar]],
) -> None:
    counts = _MarkCounts(model)
    for job, victims in evicts.items():
        for victim, evicted in victims.items():
            counts.note(victim, victim.node, evicted, -1)
        for work in job.tasks:
            ties = model.draft.neighbours.ties(work)
            for marks in filter(None, ties.need_groups()):
                counts.require_affinity(ties, marks, nodes[work])
            for skew in ties.skews:
                counts.require_spread(skew, skew.mark in ties.leaves, nodes[work])
            for node, var in nodes[work].items():
                counts.note(work, node, var, 1)


class _MarkCounts:
    """How many tasks bear each mark in each domain, after the steps noted so far."""

    def __init__(self, model: Model) -> None:
        self._model, self._cp, self._neighbours = model, model.cp, model.draft.neighbours
        self._changes: dict[Mark, dict[int, Terms]] = defaultdict(lambda: defaultdict(list))

    def note(self, work: Work, node: int, flag: IntVar, sign: int) -> None:
        for mark in self._neighbours.ties(work).leaves:
            if (domain := mark.topology.domain(node)) != NO_DOMAIN:
                self._changes[mark][domain].append((flag, sign))

    def _count(self, mark: Mark, domain: int) -> LinearExpr:
        present = len(self._neighbours.present(mark).get(domain, ()))
        return weighted(self._changes[mark].get(domain, [])) + present

    def _in_use(self, mark: Mark) -> list[int]:
        return sorted({*self._neighbours.present(mark), *self._changes[mark]})

    def require_affinity(self, ties: Ties, marks: list[Mark], nodes: Mapping[int, IntVar]) -> None:
        first = self._model.flag()
        if not all(mark in ties.leaves for mark in marks):
            self._cp.add(first == 0)
        for mark in marks:
            for domain in self._in_use(mark):
                self._cp.add(self._count(mark, domain) == 0).only_enforce_if(first)
            for node, here in nodes.items():
                if (domain := mark.topology.domain(node)) == NO_DOMAIN:
                    self._cp.add(here == 0)
                else:
                    self._cp.add(self._count(mark, domain) >= 1).only_enforce_if([here, ~first])

    def require_spread(self, skew: Skew, counts_itself: bool, nodes: Mapping[int, IntVar]) -> None:
        mark, in_use = skew.mark, self._in_use(skew.mark)
        all_in_use = len(in_use) == len(mark.topology.domains) >= max(1, skew.min_domains)
        least = self._cp.new_int_var(0, _MOST_TASKS if all_in_use else 0, "")
        for domain in in_use if all_in_use else ():
            self._cp.add(least <= self._count(mark, domain))
        most = least + min(skew.max_skew, _MOST_TASKS) - int(counts_itself)
        for node, here in nodes.items():
            if (domain := mark.topology.domain(node)) == NO_DOMAIN:
                self._cp.add(here == 0)
            else:
                self._cp.add(self._count(mark, domain) <= most).only_enforce_if(here)
