"""One order and one colour for each tenant, in every run and chart."""

from collections import defaultdict
from collections.abc import Sequence

from apportion.sim.report import Run

MOST_ROWS = 60  # Of a chart that has one for each tenant or class.

_COLOURS = 7  # As many as stay distinct to colour-blind readers.


class TenantColours:
    """The largest have a colour and a layer each. The rest share one more, which is grey."""

    def __init__(self, runs: Sequence[Run]) -> None:
        held: dict[str, float] = defaultdict(float)
        for run in runs:
            for tenant in run.tenants:
                held[tenant.name] += tenant.share
        self.largest_first = sorted(held, key=lambda name: (-held[name], name))
        self.coloured = sorted(self.largest_first[:_COLOURS])
        self.others = len(held) - len(self.coloured)
        self.colours = [*(f"c{index}" for index in range(len(self.coloured))), "rest"]
        self._layers = {name: index for index, name in enumerate(self.coloured)}

    def layer(self, name: str) -> int:
        return self._layers.get(name, len(self.coloured))

    def colour(self, name: str) -> str:
        return self.colours[self.layer(name)]
