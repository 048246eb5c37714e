"""What is known once the search has ended."""

from apportion.sim.sizing.by_policy import PolicyJudge
from apportion.sim.sizing.node_group import NodeGroup
from apportion.sim.sizing.search import Judge, Search
from apportion.spec.output.sizing import Answer, Failure, Sizing, Trial
from apportion.spec.output.units import show_count


def size(group: NodeGroup, judge: Judge, most: int) -> Sizing:
    search = Search(judge, group.least, group.today, most)
    best, outcomes, of_policy = search.best, search.outcomes, isinstance(judge, PolicyJudge)
    if best is not None:
        at = shown = max((nodes for nodes in outcomes if nodes < best), default=None)
    else:
        at = shown = max(outcomes, default=None)
        # A case on few nodes is quick to replay, but a sum there mixes in what more would mend.
        if (
            of_policy
            and search.nearest is not None
            and not outcomes[search.nearest].rules_out_fewer
        ):
            at = search.nearest
    names = () if shown is None else outcomes[shown].failing
    failures = () if at is None else tuple(outcomes[at].explain(names))
    passes = "the guarantees and expectations are proved" if of_policy else "the objectives are met"
    answer, message = (
        _not_found(search, judge, failures) if best is None else _found(search, best, passes)
    )
    return Sizing(
        answer=answer,
        message=message,
        goal="policy" if of_policy else "workload",
        like=group.like,
        allocatable=group.example.allocatable,
        today=group.today,
        nodes=best,
        fewest=search.is_fewest,
        failures_at=at,
        failures=failures,
        trials=tuple(Trial(nodes=n, failing=outcomes[n].failing) for n in sorted(outcomes)),
        notes=() if best is None else (*outcomes[best].notes, *group.notes(best)),
    )


def _found(search: Search, best: int, passes: str) -> tuple[Answer, str]:
    known = f"With {show_count(best, 'node')} {passes}"
    if search.is_fewest:
        return "found", known + "; with fewer, not" * (min(search.outcomes) < best) + "."
    if search.nearest is None:
        return "unknown", f"{known}. The time limit came before it was known whether fewer do."
    low = best
    while low - 1 in search.outcomes:
        low -= 1
    if low == best:
        return "unknown", f"{known}. The time limit came before one fewer was tried."
    tried = f"{low:,} to {best - 1:,}" if low < best - 1 else f"{low:,}"
    return "found", f"{known}; with {tried}, not. Not every smaller number was tried."


def _not_found(search: Search, judge: Judge, failures: tuple[Failure, ...]) -> tuple[Answer, str]:
    if search.nearest is None:
        return "unknown", "The time limit came before any number of nodes had passed."
    answer: Answer = "unknown" if all(each.verdict == "unknown" for each in failures) else "none"
    top = show_count(search.top, "node")
    if search.top < judge.ample:
        return answer, f"No number that was tried passes, up to the most allowed, {top}."
    how = "More nodes do not help: this fails" if answer == "none" else "This is not proved"
    return answer, f"{how} even with {top}, which have twice the room for all that is asked."
