"""The kinds of value in a policy file. Each is a reader, with the JSON Schema of what it reads."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import fields

from apportion.adapters.duration import MOST_DAYS, write_duration
from apportion.adapters.policy import times, values

Schema = dict[str, Any]


class Kind(NamedTuple):
    read: values.Reader[Any]
    schema: Schema


Keys = Mapping[str, tuple[Kind, str]]
"""The kind and the description of each key."""

DEFINITIONS: dict[str, Schema] = {}


def _defined(name: str, read: values.Reader[Any], **schema: Any) -> Kind:
    DEFINITIONS[name] = schema
    return Kind(read, {"$ref": f"#/definitions/{name}"})


_NUMBER, _DECIMAL = r"[0-9]+(\.[0-9]+)?", r"([0-9]+\.?[0-9]*|\.[0-9]+)"

BOOLEAN = Kind(values.boolean, {"type": "boolean"})
NAME = _defined("name", values.name, type="string", pattern=r"^[^\s@]{1,253}$")
NAMESPACE = Kind(values.namespace, {"type": "string", "pattern": f"^{values.NAMESPACE.pattern}$"})
TAINT_KEY = Kind(values.taint_key, {"type": "string", "pattern": f"^{values.TAINT_KEY.pattern}$"})
TOLERATION = Kind(
    values.toleration,
    {
        "type": "string",
        "pattern": f"^{values.TAINT_KEY.pattern}(=[^\\s=:]*)?(:(Prefer)?NoSchedule)?$",
    },
)
PHRASE = _defined(
    "phrase", values.phrase, type="string", minLength=1, maxLength=values.LONGEST_PHRASE
)
WEIGHT = Kind(
    values.weight,
    {
        "type": ["number", "string"],
        "exclusiveMinimum": 0,
        "pattern": f"^(?=[0-9.]*[1-9]){_DECIMAL}$",
    },
)
DURATION = _defined(
    "duration",
    values.duration,
    description="Seconds, or units from large to small: 90s, 10m, 1h30m, 2d.",
    type=["integer", "string"],
    minimum=0,
    maximum=MOST_DAYS * 86_400,
    pattern=f"^({_NUMBER}|(?=[0-9])({_NUMBER}d)?({_NUMBER}h)?({_NUMBER}m)?({_NUMBER}s)?)$",
)
POSITIVE_DURATION = _defined(
    "positive_duration",
    values.positive_duration,
    allOf=[DURATION.schema],
    type=["integer", "string"],
    minimum=1,
    pattern="[1-9]",
)
TIME = _defined(
    "time",
    values.instant,
    description="A date, a time and a zone: 2027-03-06T08:00:00Z, 2027-03-06 08:00 Europe/Berlin.",
    type="string",
    pattern=rf"^{times.PATTERN}[-+A-Za-z]\S*$",
)
AGING = Kind(
    values.aging,
    {"anyOf": [DURATION.schema, {"const": "never"}]},
)
_QUANTITY = _defined(
    "quantity",
    values.numeral,
    description="A Kubernetes quantity: 8, 500m, 800Gi.",
    type=["number", "string"],
    minimum=0,
    pattern=rf"^\+?{_DECIMAL}([eE][+-]?[0-9]+|[KMGTPE]i|[numkMGTPE])?$",
)
_RESOURCE = (
    r"^(?!requests\.|limits\.)(cpu|memory|ephemeral-storage|pods"
    r"|hugepages-[0-9]+([KMGTPE]i|[kMGTPE])?"
    r"|[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-A-Za-z0-9_.]*)(@[^\s@]+)?$"
)
AMOUNTS = _defined(
    "amounts",
    values.amounts,
    type="object",
    propertyNames={"pattern": _RESOURCE},
    additionalProperties=_QUANTITY.schema,
)
POOL = _defined(
    "pool",
    values.labels,
    description="The labels that a node must have, all of them.",
    type="object",
    additionalProperties={"type": ["string", "number", "boolean"]},
)


def rate(least: int) -> Kind:
    description = "At most so many in any window, as in 20/1h or 5/m."
    return _defined(
        "rate",
        values.rate(least),
        description=description,
        type="string",
        pattern=r"^[0-9]+ ?/ ?\S+$",
    )


def integer(least: int, most: int) -> Kind:
    return Kind(values.integer(least, most), {"type": "integer", "minimum": least, "maximum": most})


def one_of(*choices: str) -> Kind:
    return Kind(values.one_of(*choices), {"enum": choices})


def list_of(kind: Kind) -> Kind:
    return Kind(values.list_of(kind.read), {"type": "array", "items": kind.schema})


def items(kind: Kind) -> Kind:
    return Kind(values.items(kind.read), {"type": "array", "items": kind.schema})


def named(kind: Kind, *, may_be_null: bool = False) -> Kind:
    schema = {"propertyNames": NAME.schema, "additionalProperties": kind.schema}
    return Kind(
        values.named(kind.read), {"type": ["object", "null"] if may_be_null else "object", **schema}
    )


def record(
    name: str,
    struct: type[Struct],
    keys: Keys,
    settle: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    **rules: Any,
) -> Kind:
    """`settle` turns the values of the keys into those of the fields, where these differ."""
    by_key, field_of = readers(keys), {each.encode_name: each.name for each in fields(struct)}

    def read(value: object) -> Struct:
        given = settle(values.record(value, by_key))
        return struct(**{field_of[key]: each for key, each in given.items()})

    return _defined(name, read, **{"type": ["object", "null"], **properties(struct, keys), **rules})


def readers(keys: Keys) -> dict[str, values.Reader[object]]:
    return {key: kind.read for key, (kind, _) in keys.items()}


def properties(struct: type[Struct], keys: Keys) -> Schema:
    defaults, found = {each.encode_name: each.default for each in fields(struct)}, {}
    for key, (kind, description) in keys.items():
        # In draft 7, whatever stands beside a reference is ignored.
        schema = {"allOf": [kind.schema]} if "$ref" in kind.schema else kind.schema
        found[key] = {"description": description, **schema, **_default(kind, defaults.get(key))}
    return {"additionalProperties": False, "properties": found}


def _default(kind: Kind, value: Any) -> Schema:
    """An editor offers it, so one that means "nothing" is left out."""
    if kind in (DURATION, POSITIVE_DURATION):
        return {"default": write_duration(value)} if value else {}
    if not isinstance(value, int | str | Fraction) or "const" in kind.schema:
        return {}
    return {"default": int(value) if isinstance(value, Fraction) else value}
