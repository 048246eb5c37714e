"""A toleration as text, written like a taint for kubectl: `key`, `key=value:NoSchedule`."""

import re

from apportion.adapters.fields import FieldError, show, suggest
from apportion.spec.model.constraints import Toleration

TOLERATION = re.compile(r"(\*|[\w$][-\w./]*)(?:=([-\w./]*))?(?::(\w+))?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def parse_toleration(text: str, field: str, fix: str) -> Toleration:
    """`fix` is for text of another form."""
    if (match := TOLERATION.fullmatch(text)) is None:
        raise FieldError(field, f"{show(text)} is not a toleration", fix)
    key, value, effect = match.groups()
    if effect and effect not in _EFFECTS:
        cause = f"{show(effect)} is not the effect of a taint"
        raise FieldError(field, cause, suggest(effect, _EFFECTS))
    return Toleration("" if key == "*" else key, value, effect or "")


def write_toleration(toleration: Toleration) -> str:
    value = "" if toleration.value is None else f"={toleration.value}"
    return f"{toleration.key or '*'}{value}{toleration.effect and ':'}{toleration.effect}"
