"""From the record of a run to its figures. docs/simulate.md defines each."""

from apportion.sim.metrics.summary import measure

__all__ = ["measure"]
