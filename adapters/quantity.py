"""Kubernetes quantities and resource names, in exact integer arithmetic."""

import re
from functools import lru_cache

from apportion.adapters.fields import FieldError, show, suggest
from apportion.spec.model.amounts import CPU, is_bytes, is_gpu

MOST_EXPONENT = 100
MOST_CHARACTERS = 100
LEAST_BARE_BYTES = 2**20

_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?=\.?[0-9])(?P<whole>[0-9]*)(?:\.(?P<part>[0-9]*))?"
    r"(?:[eE](?P<exponent>[+-]?[0-9]+)|(?P<suffix>[KMGTPE]i|[numkMGTPE]))?"
)
_MISSPELT_SUFFIX = re.compile(r"([0-9.]+) ?([kmgtpe])(i?)b?", re.IGNORECASE)
_LARGEST_BINARY = 2**63 - 1

_BUILT_IN = (CPU, "memory", "ephemeral-storage")
_HUGE_PAGES = re.compile(r"hugepages-[0-9]+([KMGTPE]i|[kMGTPE])?")
_QUALIFIED = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?", re.A)


def parse_thousandths(resource: str, value: object) -> int:
    """Thousandths of the resource's unit, rounded up, as Kubernetes stores each entry."""
    if isinstance(value, int) and not isinstance(value, bool) and value < 10**MOST_CHARACTERS:
        value = str(value) if value > -(10**MOST_CHARACTERS) else None
    if not isinstance(value, str):
        raise FieldError("", f"{show(value)} is not a quantity")
    thousandths = _thousandths(value)
    if thousandths % 1000 and is_extended(resource):
        cause = f"{show(value)} is not a whole number, and a device cannot be split"
        raise FieldError("", cause, "ask for whole devices")
    return thousandths


def to_units(resource: str, thousandths: int) -> int:
    """Millicores for cpu; whole units, rounded up, for the rest."""
    return thousandths if resource == CPU else -(-thousandths // 1000)


def parse_amount(resource: str, value: object) -> int:
    return to_units(resource, parse_thousandths(resource, value))


def parse_typed_amount(resource: str, text: str) -> int:
    """For apportion's own files and flags: refuses slips that Kubernetes takes at their word."""
    amount, text = parse_amount(resource, text), text.strip()
    if is_gpu(resource.lower()) and not resource.islower():
        raise FieldError("", f"{show(resource)} has capitals", f"write {resource.lower()}")
    if amount and resource == CPU and text.endswith(("i", "M", "G", "T")):
        raise FieldError("", f"{show(text)} has a unit of memory", "write cores, as in 2 or 500m")
    if amount and is_bytes(resource):
        if text.endswith("m"):
            raise FieldError(
                "", f"{show(text)} is in thousandths of a byte", f"write {text[:-1]}Mi"
            )
        if amount < LEAST_BARE_BYTES and not text[-1].isalpha():
            fix = f"add its unit, as in {text}Mi or {text}Gi"
            raise FieldError("", f"{show(text)} has no unit, and so means bytes", fix)
    return amount


def few_bytes(amount: int) -> str:
    """With the unit that `parse_typed_amount` asks for, and no mark that reads two ways."""
    return f"{amount // 1000}.{amount % 1000:03}0k"


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def check_resource_name(resource: str, also: tuple[str, ...] = ()) -> None:
    """Kubernetes takes its built-in names, and any other only with a domain."""
    if resource in _BUILT_IN or resource in also:
        return
    if _QUALIFIED.fullmatch(resource) or _HUGE_PAGES.fullmatch(resource):
        return
    if "gpu" in resource.lower():
        fix = "name the vendor, as in nvidia.com/gpu"
    else:
        fix = suggest(resource, (*_BUILT_IN, *also, "hugepages-2Mi", "nvidia.com/gpu"))
    raise FieldError("", f"{show(resource)} is not a resource name", fix)


@lru_cache(maxsize=4096)
def _thousandths(text: str) -> int:
    if len(text) > MOST_CHARACTERS:
        raise FieldError("", f"{show(text)} is longer than {MOST_CHARACTERS} characters")
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise FieldError("", f"{show(text)} is not a quantity", _respell(text))
    part, suffix = match["part"] or "", match["suffix"] or ""
    exponent = int(match["exponent"] or _POWERS_OF_TEN.get(suffix, 0))
    if abs(exponent) > MOST_EXPONENT:
        raise FieldError("", f"{show(text)} has an exponent beyond {MOST_EXPONENT}")
    digits = int(match["whole"] + part) << _POWERS_OF_TWO.get(suffix, 0)
    if digits and match["sign"] == "-":
        raise FieldError("", f"{show(text)} is negative")
    shift = exponent + 3 - len(part)
    thousandths: int = digits * 10**shift if shift >= 0 else -(-digits // 10**-shift)
    return min(thousandths, _LARGEST_BINARY * 1000) if suffix in _POWERS_OF_TWO else thousandths


def _respell(text: str) -> str:
    match = _MISSPELT_SUFFIX.fullmatch(text.strip())
    if match is None or not _QUANTITY.fullmatch(match[1]):
        return "write a number with at most one suffix, as in 2, 500m or 16Gi"
    number, letter = match[1], match[2].upper()
    if match[3]:
        return f"write {number}{letter}i"
    return f"write {number}{letter.replace('K', 'k')} (decimal) or {number}{letter}i (binary)"
