"""Racks of one name in two blocks or zones, which a required level takes for one domain."""

from collections import defaultdict
from collections.abc import Iterator

from apportion.core.state.nodes import Nodes, members
from apportion.core.state.state import State
from apportion.spec.output.units import show_names

_WIDEST_FIRST = ("region", "zone", "block")  # How the usual labels of wide levels end.


def namesakes(state: State) -> Iterator[str]:
    asked: dict[frozenset[str], None] = {}
    for job in state.waiting:
        for work in job.tasks if state.ties else ():
            marks = state.neighbours.ties(work).groups()
            asked[frozenset(mark.topology.key for mark, required in marks if required)] = None
    if not any(asked):
        return
    labels = {key for node in state.nodes.all for key in node.labels}
    wide = sorted(key for key in labels if _rank(key) < len(_WIDEST_FIRST))
    pairs = {
        (level, above)
        for levels in asked
        for level in levels & labels
        for above in wide
        if above not in levels and _rank(above) < _rank(level)
    }
    for level, above in sorted(pairs):
        if values := _crossing(state.nodes, level, above):
            yield (
                f"values of the required level {level} occur under more than one {above} "
                f"({show_names(values)}), and each counts as one domain: make them unique, "
                "or list both labels in a Topology object"
            )


def _rank(label: str) -> int:
    word = label.replace("/", "-").replace(".", "-").rpartition("-")[2].lower()
    return _WIDEST_FIRST.index(word) if word in _WIDEST_FIRST else len(_WIDEST_FIRST)


def _crossing(nodes: Nodes, level: str, above: str) -> list[str]:
    """Empty where the level is the wider of the two after all."""
    spans: dict[str, set[str]] = defaultdict(set)
    for value, domain in nodes.by_value(level).items():
        for node in members(domain):
            if value is not None and (wider := nodes.all[node].labels.get(above)) is not None:
                spans[value].add(wider)
    if sum(map(len, spans.values())) == len(set().union(*spans.values())):
        return []
    return sorted(value for value, wider in spans.items() if len(wider) > 1)
