"""A simulation as one self-contained web page."""

from apportion.sim.page.document import render

__all__ = ["render"]
