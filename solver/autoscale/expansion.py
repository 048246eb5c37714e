"""Places waiting jobs in order and without victims, taking a new node only when none has room."""

from collections.abc import Container

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, node_set
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.solver.autoscale.node_stock import Stock
from apportion.solver.placement.domains import Domains
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.scopes import scopes
from apportion.solver.placement.turns import Turns
from apportion.solver.problem.node_arrays import fits

MOST_TRIES = 10_000  # Each is one look for a node for one task.


class Expansion:
    """`state` holds the whole stock. A node of it is *taken* once a task is placed there.

    The jobs in `only_new` may use no node but the stock's.
    """

    def __init__(
        self, state: State, stock: Stock, most_nodes: int, only_new: Container[Job] = ()
    ) -> None:
        self._only_new = only_new
        self._state, self._stock, self._greedy = state, stock, Greedy(state)
        self._by_kind = {
            kind: node_set(state.nodes.index[name] for name in names)
            for kind, names in stock.names.items()
        }
        self._new = sum(self._by_kind.values())
        self._untaken = self._new
        self._most_nodes, self._tries = most_nodes, 0
        self.out_of_nodes = self.out_of_work = False

    def run(self) -> list[Start]:
        turns = Turns(self._greedy.draft, self._admit)
        while not self.out_of_work and (job := turns.queue.pop()):
            turns.give(job)
        return self._greedy.draft.starts

    def _admit(self, job: Job) -> bool:
        if any(work.name not in self._stock.choices for work in job.tasks):
            return False
        draft, arrays = self._greedy.draft, self._greedy.arrays
        choosers = (Domains(draft, arrays, job, scope) for scope in scopes(draft, job))
        within = [(each, choice) for each in choosers for choice in each.choices()]
        if len(within) > 1:
            if any(self._start(job, *option, ~self._untaken) for option in within):
                return True
            within.sort(key=lambda option: self._best_choice(job.tasks[0], option[1]))
        if any(self._start(job, *option, -1) for option in within):
            return True
        # One member put in a gap can strand the rest.
        return len(job.tasks) > 1 and any(self._start(job, *o, self._untaken) for o in within)

    def _best_choice(self, work: Work, scope: NodeSet) -> int:
        kinds = self._stock.choices[work.name]
        return next((n for n, kind in enumerate(kinds) if self._by_kind[kind] & scope), len(kinds))

    def _start(self, job: Job, domains: Domains, choice: NodeSet, scope: NodeSet) -> bool:
        greedy, untaken = self._greedy, self._untaken
        chosen: dict[Work, int] = {}
        if job in self._only_new:
            scope &= self._new
        domains.begin(choice)
        for work in domains.in_order(greedy.largest_first(job)) if scope & choice else ():
            if (node := self._node_for(job, work, scope & domains.of(work), untaken)) is None:
                break
            untaken &= ~(1 << node)
            chosen[work] = node
            if len(job.tasks) > 1:
                greedy.place_on_trial(work, node)
                domains.place(work, node)
        domains.end()
        nodes = greedy.end_trial(job, chosen) if len(job.tasks) > 1 else tuple(chosen.values())
        if not nodes or not greedy.attempt(Start(job, nodes)):
            return False
        self._untaken = untaken
        return True

    def _node_for(self, job: Job, work: Work, scope: NodeSet, untaken: NodeSet) -> int | None:
        self._tries += 1
        if self._tries > MOST_TRIES:
            self.out_of_work = True
            return None
        greedy, arrays = self._greedy, self._greedy.arrays
        allowed = scope & greedy.draft.open_to(work) & greedy.reserved.open_to(job, work)
        roomy = fits(arrays.vector(work), arrays.free)
        if (ready := roomy & arrays.mask(allowed & ~untaken)).any():
            return int(ready.argmax())
        kinds = self._stock.choices[work.name]
        for kind in kinds:
            if (fresh := roomy & arrays.mask(allowed & untaken & self._by_kind[kind])).any():
                if (self._new & ~untaken).bit_count() < self._most_nodes:
                    return int(fresh.argmax())
                self.out_of_nodes = True
                return None
        self.out_of_nodes |= any(
            kind in self._stock.short and not self._by_kind[kind] & untaken for kind in kinds
        )
        return None
