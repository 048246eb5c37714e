"""What must hold between the keys of one maintenance window."""

from typing import Any

from apportion.adapters.fields import FieldError
from apportion.spec.output.units import show_time

SELECTORS = ("pool", "labels", "nodes")


def settled(keys: dict[str, Any]) -> dict[str, Any]:
    """With an `end` in place of a `duration`."""
    if "start" not in keys:
        raise FieldError("", "has no start", "add one, as in `start: 2027-03-06T08:00:00Z`")
    if ("end" in keys) == ("duration" in keys):
        has = "both an end and a duration" if "end" in keys else "no end"
        raise FieldError("", f"has {has}", "give either `end` or `duration`")
    if "duration" in keys:
        keys["end"] = keys["start"] + keys.pop("duration")
    if keys["end"] <= keys["start"]:
        cause = f"ends at {show_time(keys['end'])}, which is not after its start"
        raise FieldError("", cause, "give a later `end`")
    given = [key for key in SELECTORS if key in keys]
    if given[1:]:
        raise FieldError("", f"has both {given[0]} and {given[1]}", "give each a window of its own")
    if given and not keys[given[0]]:
        raise FieldError(
            "", f"its {given[0]} are empty", "give some, or for every node no such key"
        )
    return keys
