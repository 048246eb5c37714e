"""The page put together, in the look of a simulation's."""

from collections import Counter
from datetime import datetime
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader

from apportion.service.status_page.meters import meter, resources_of
from apportion.service.wire.status import Share, Status
from apportion.sim.page.document import environment, inline_style
from apportion.spec.model.amounts import total
from apportion.spec.output.units import show_amounts, show_duration, show_quantity

_MOST_ROWS = 200
_DEEPEST = 3


def render(status: Status) -> str:
    """The page runs no script and fetches nothing. It reloads itself."""
    templates = _templates()
    guaranteed = {key for share in status.shares for key in share.guarantee}
    now = datetime.fromisoformat(status.now)

    def seconds_to(time: str) -> int:
        return int((datetime.fromisoformat(time) - now).total_seconds())

    return templates.get_template("status.html").render(
        status=status,
        resources=resources_of(status, guaranteed),
        guaranteed=guaranteed,
        used=total(node.used for node in status.nodes),
        depths=_depths(status.shares),
        nodes=sorted(status.nodes, key=lambda node: node.state == "ready"),
        node_states=Counter(node.state for node in status.nodes),
        most=_MOST_ROWS,
        meter=meter,
        quantity=show_quantity,
        amounts=show_amounts,
        since=lambda time: show_duration(max(-seconds_to(time), 0)),
        until=lambda time: show_duration(max(seconds_to(time), 0)),
        **inline_style(templates.get_template("status.css").render()),
    )


@cache
def _templates() -> Environment:
    packages = ("apportion.service.status_page", "apportion.sim.page")
    return environment().overlay(loader=ChoiceLoader(list(map(PackageLoader, packages))))


def _depths(shares: tuple[Share, ...]) -> dict[str | None, int]:
    depths: dict[str | None, int] = {}
    for share in shares:
        depths[share.tenant] = min(depths.get(share.parent, -1) + 1, _DEEPEST)
    return depths
