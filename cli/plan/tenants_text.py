"""Each tenant's use against its guarantee and limit, as a tree."""

from collections.abc import Iterator, Sequence

from apportion.cli.terminal.page import Column, Page, Span
from apportion.spec.model.amounts import CPU, count_gpus, is_device, is_gpu
from apportion.spec.output.plan import TenantUse
from apportion.spec.output.units import show_count, show_quantity

_MOST_TENANTS = 12
_COLUMNS = (
    Column("TENANT"),
    Column("RESOURCE"),
    *(
        Column(title, numeric=True)
        for title in ("USE", "GUARANTEE", "LIMIT", "START", "EVICT", "WAIT")
    ),
)


def write_tenants(page: Page, tenants: Sequence[TenantUse]) -> None:
    if not tenants:
        return
    paths: dict[str, tuple[str, ...]] = {}
    for use in tenants:
        paths[use.tenant] = (*(paths[use.parent] if use.parent else ()), use.tenant)
    shown: set[str] = set()
    for use in sorted(tenants, key=_interest, reverse=True):
        if len(shown) >= page.most(_MOST_TENANTS):
            break
        shown.update(paths[use.tenant])
    page.heading("Tenants")
    page.table(
        _COLUMNS,
        (
            row
            for use in tenants
            if use.tenant in shown
            for row in _rows(use, depth=len(paths[use.tenant]) - 1)
        ),
    )
    if hidden := len(tenants) - len(shown):
        page.not_shown(show_count(hidden, "more tenant"))


def _interest(use: TenantUse) -> tuple[int, ...]:
    return use.evicted + use.started, use.waiting, count_gpus(use.after), use.after.get(CPU, 0)


def _rows(use: TenantUse, depth: int) -> Iterator[list[str | Span]]:
    """One for each resource that the policy names or that is a GPU; failing those, for CPU."""
    keys = {*use.guarantee, *use.limit, *filter(is_gpu, {*use.before, *use.after})} or {CPU}
    name = "  " * depth + use.tenant
    pods = [_count(use.started, "green"), _count(use.evicted, "red"), _count(use.waiting, "yellow")]
    for key in sorted(keys, key=lambda key: (not is_device(key), key)):
        bounds = [
            show_quantity(key, bound[key]) if key in bound else ""
            for bound in (use.guarantee, use.limit)
        ]
        yield [name, key, _use(use, key), *bounds, *pods]
        name, pods = "", [Span("")] * len(pods)


def _count(pods: int, style: str) -> Span:
    return Span(f"{pods:,}" if pods else "", style)


def _use(use: TenantUse, key: str) -> Span:
    before, after = use.before.get(key, 0), use.after.get(key, 0)
    text = show_quantity(key, after)
    if before != after:
        text = f"{show_quantity(key, before)} -> {text}"
    return Span(text, "bold red" if after > use.limit.get(key, after) else "")
