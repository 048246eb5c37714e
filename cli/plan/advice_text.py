"""What would start waiting jobs: new nodes, and moves."""

from collections.abc import Sequence

from apportion.cli.terminal.page import Column, Page, Span
from apportion.spec.output.plan import Defragmentation, Demand
from apportion.spec.output.units import show_count, show_names

_MOST_KINDS = 3
_MOST_NODES = 3
_BOUNDS = {
    None: "",
    "nodes": "; the bound on nodes was hit, so more may help",
    "work": "; the bound on work was hit, so more may help",
}


def write_demand(page: Page, demand: Demand) -> None:
    if not demand.nodes:
        return
    nodes = show_count(sum(kind.count for kind in demand.nodes), "more node")
    kinds = [f"{kind.count:,} like {kind.like}" for kind in demand.nodes]
    page.blank()
    page.paragraph(
        f"{nodes} would start {show_count(demand.pods, 'pod')}:",
        show_names(kinds, page.most(_MOST_KINDS)) + _BOUNDS[demand.limited_by],
        label=Span("Demand  ", "bold"),
        depth=0,
    )


def write_defragment(page: Page, entries: Sequence[Defragmentation] | None) -> None:
    if entries is None:
        return
    page.heading("Defragment")
    if not entries:
        page.paragraph("No pod waits on fragmentation.")
    elif sum(bool(entry.starts) for entry in entries) > 1:
        page.paragraph(Span("Each entry counts on those before it.", "dim"))
    for entry in entries:
        page.paragraph(Span(f"{entry.job}:", "yellow"), _verdict(page, entry))
        if entry.moves:
            page.table(
                (Column("MOVE"), Column("FROM"), Column("TO")),
                ((move.task, move.from_node, move.to_node) for move in entry.moves),
            )


def _verdict(page: Page, entry: Defragmentation) -> str:
    if not entry.starts:
        return "no moves were found that would start it"
    who = "starts" if len(entry.starts) == 1 else f"its gang of {len(entry.starts):,} starts"
    nodes = show_names(sorted(set(entry.starts.values())), page.most(_MOST_NODES))
    if not entry.moves:
        return f"{who} on {nodes} with no further move"
    proof = "the fewest" if entry.fewest else "though fewer may do"
    return f"{who} on {nodes} after {show_count(len(entry.moves), 'move')}, {proof}"
