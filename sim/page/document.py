"""The page put together. The modules beside this one work out what the templates draw."""

from base64 import b64encode
from functools import cache
from hashlib import sha256

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from apportion.adapters.fields import printable
from apportion.sim.metrics.catalogue import METRICS
from apportion.sim.page.axes import TimeAxis
from apportion.sim.page.headlines import headlines
from apportion.sim.page.incidents import incidents
from apportion.sim.page.nodes import timeline
from apportion.sim.page.shares import shares
from apportion.sim.page.tenants import TenantColours
from apportion.sim.page.waits import waits
from apportion.sim.report import Simulation
from apportion.spec.output.units import show_count, show_duration, show_names

_LONGEST_NAME = 40


def render(simulation: Simulation) -> str:
    """The page runs no script and fetches nothing. The same simulation gives the same text."""
    runs = simulation.runs
    time, tenants = TimeAxis.over(runs), TenantColours(runs)
    templates = environment()
    return templates.get_template("page.html").render(
        simulation=simulation,
        runs=runs,
        time=time,
        tenants=tenants,
        headlines=headlines(runs),
        incidents=incidents(runs, time),
        shares=shares(runs, tenants, time),
        waits=waits(runs),
        timeline=timeline(runs, tenants, time),
        **inline_style(templates.get_template("page.css").render()),
    )


def inline_style(style: str) -> dict[str, str]:
    """With the hash by which a page's security policy allows it, and nothing else."""
    digest = b64encode(sha256(style.encode()).digest()).decode()
    return {"style": Markup(style), "style_hash": digest}


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("apportion.sim.page"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        count=show_count,
        duration=show_duration,
        names=show_names,
        percent=METRICS["share"].show,
        short=_short,
        wait=METRICS["wait.p95"].show,
    )
    return templates


def _visible(value: object) -> object:
    """Control codes are spelt out, so that a name cannot reorder or hide the text around it."""
    return printable(value) if type(value) is str else value


def _short(name: str) -> str:
    """Names often differ only at the end, so it is the middle that goes."""
    half = _LONGEST_NAME // 2
    return f"{name[:half]}…{name[1 - half :]}" if len(name) > _LONGEST_NAME else name or "(none)"
