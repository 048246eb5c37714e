"""Which tasks have left which marks where, and the nodes that this closes to a task."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from apportion.core.state.affinity.relations import NO_DOMAIN, UNTIED, Mark, Ties
from apportion.core.state.nodes import NodeSet
from apportion.core.state.work import Work
from apportion.spec.output.phrases import Phrase, Say

_EMPTY: dict[int, dict[Work, None]] = {}

_PORT_TAKEN, _SHUNNED, _VOLUME_TAKEN = Say.PORT_TAKEN(), Say.SHUNNED(), Say.VOLUME_TAKEN()
_TOO_FAR, _SKEWED = Say.TOO_FAR(), Say.SKEWED()


class Neighbours:
    def __init__(self, ties: Mapping[Work, Ties], everything: NodeSet) -> None:
        self._ties, self._everything = ties, everything
        # Dictionaries stand for sets, so that the order of iteration is the same on every run.
        self._present: dict[Mark, dict[int, dict[Work, None]]] = {}
        self._occupied: dict[Mark, NodeSet] = {}

    def copy(self) -> "Neighbours":
        twin = Neighbours(self._ties, self._everything)
        twin._present = {
            mark: {domain: dict(works) for domain, works in domains.items()}
            for mark, domains in self._present.items()
        }
        twin._occupied = dict(self._occupied)
        return twin

    def without_clashes(self, works: Iterable[Work]) -> "Neighbours":
        """As if these running tasks, which could be evicted, had no port or anti-affinity."""
        tied = [work for work in works if work in self._ties] if self._ties else []
        twin = self.copy() if tied else self
        for work in tied:
            twin.remove(work, work.node)
            marks = self._ties[work].leaves
            twin.add(work, work.node, [m for m in marks if m.kind not in ("port", "anti-affinity")])
        return twin

    def ties(self, work: Work) -> Ties:
        return self._ties.get(work, UNTIED)

    def add(self, work: Work, node: int, marks: Iterable[Mark] | None = None) -> None:
        for mark in self.ties(work).leaves if marks is None else marks:
            if (domain := mark.topology.domain(node)) != NO_DOMAIN:
                self._present.setdefault(mark, {}).setdefault(domain, {})[work] = None
                self._occupied[mark] = self._occupied.get(mark, 0) | mark.topology.domains[domain]

    def remove(self, work: Work, node: int) -> None:
        for mark in self.ties(work).leaves:
            if (domain := mark.topology.domain(node)) != NO_DOMAIN:
                del self._present[mark][domain][work]
                if not self._present[mark][domain]:
                    del self._present[mark][domain]
                    self._occupied[mark] &= ~mark.topology.domains[domain]

    def present(self, mark: Mark) -> Mapping[int, Mapping[Work, None]]:
        """The tasks that bear a mark, by domain. Empty domains are left out."""
        return self._present.get(mark, _EMPTY)

    def occupied(self, mark: Mark) -> NodeSet:
        """The nodes of the domains in which it is present."""
        return self._occupied.get(mark, 0)

    def near(self, mark: Mark, node: int) -> Mapping[Work, None]:
        return self.present(mark).get(mark.topology.domain(node), {})

    def clashes(self, work: Work, node: int) -> list[Work]:
        """The tasks that cannot run beside `work` on `node`."""
        rivals = (other for mark in self.ties(work).avoids for other in self.near(mark, node))
        return [other for other in dict.fromkeys(rivals) if other is not work]

    def clashing(self, work: Work) -> Iterator[tuple[Phrase, NodeSet]]:
        for mark in self.ties(work).avoids:
            shunned = _VOLUME_TAKEN if mark.for_volume else _SHUNNED
            yield _PORT_TAKEN if mark.kind == "port" else shunned, self.occupied(mark)

    def meeting_affinity(self, work: Work) -> NodeSet:
        ties, nodes = self.ties(work), self._everything
        for marks in ties.need_groups():
            is_first = all(mark in ties.leaves and not self.present(mark) for mark in marks)
            for mark in marks:
                nodes &= mark.topology.covered if is_first else self.occupied(mark)
        return nodes

    def enclosures(self, works: Sequence[Work]) -> list[NodeSet] | None:
        """If unplaced tasks must all share a domain, and may choose it, the choices."""
        ties = [self.ties(work) for work in works]
        marks = [
            mark
            for mark in ties[0].needs
            if not self.present(mark) and all(mark in each.needs for each in ties)
        ]
        if len(works) == 1 or not marks:
            return None
        return max((mark.topology.domains for mark in marks), key=len)

    def is_simple(self, work: Work) -> bool:
        """Whether copies of a task, put one by one wherever they fit, always reach the most."""
        ties = self.ties(work)
        shunned = {mark.topology for mark in ties.avoids if mark in ties.leaves}
        wide = {t for t in shunned if len(t.domains) < t.covered.bit_count()}
        return len(wide) + len(ties.skews) + max(0, len(ties.needs) - 1) <= 1

    def within_skew(self, work: Work) -> NodeSet:
        ties, nodes = self.ties(work), self._everything
        for skew in ties.skews:
            topology, present = skew.mark.topology, self.present(skew.mark)
            all_in_use = len(present) == len(topology.domains) >= max(1, skew.min_domains)
            least = min(map(len, present.values())) if all_in_use else 0
            most = least + skew.max_skew - (skew.mark in ties.leaves)
            nodes &= topology.covered
            for domain, works in present.items():
                if len(works) > most:
                    nodes &= ~topology.domains[domain]
        return nodes

    def first_refused(self, tasks: Sequence[tuple[Work, int]]) -> Work | None:
        """Of unplaced tasks, the first that could not take its node after those before it."""
        placed, refused = [], None
        for work, node in tasks:
            if any(nodes >> node & 1 for _, nodes in self.objections(work)):
                refused = work
                break
            self.add(work, node)
            placed.append((work, node))
        for work, node in placed:
            self.remove(work, node)
        return refused

    def objections(self, work: Work) -> list[tuple[Phrase, NodeSet]]:
        """Each way in which other tasks close nodes to an unplaced task, with those nodes."""
        if work not in self._ties:
            return []
        return [
            *self.clashing(work),
            (_TOO_FAR, self._everything & ~self.meeting_affinity(work)),
            (_SKEWED, self._everything & ~self.within_skew(work)),
        ]
