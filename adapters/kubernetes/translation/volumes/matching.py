"""Which existing volumes suit a claim, and which claim gets which."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.objects import Quantities
from apportion.adapters.kubernetes.decoding.storage import PersistentVolume, PersistentVolumeClaim
from apportion.adapters.kubernetes.translation.selectors import label_selector
from apportion.adapters.quantity import parse_amount
from apportion.spec.model.constraints import Selector


class Traits(NamedTuple):
    """What a claim asks for, or a volume has."""

    size: int
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str

    @property
    def is_for_many_nodes(self) -> bool:
        return not self.access_modes.isdisjoint(("ReadWriteMany", "ReadOnlyMany"))

    def suit(self, asked: "Traits") -> bool:
        return (
            self.size >= asked.size
            and self.access_modes >= asked.access_modes
            and self.volume_mode == asked.volume_mode
            and self.attributes_class == asked.attributes_class
        )


def traits_of(body: PersistentVolume | PersistentVolumeClaim) -> Traits:
    """Raises FieldError."""
    if isinstance(body, PersistentVolume):
        size = _size(body.spec.capacity, "spec.capacity")
    else:
        size = _size(body.spec.resources.requests, "spec.resources.requests")
    spec = body.spec
    modes = frozenset(spec.access_modes)
    return Traits(size, modes, spec.volume_mode, spec.volume_attributes_class_name)


def selector_of(claim: PersistentVolumeClaim) -> Selector:
    """Raises FieldError."""
    return label_selector(claim.spec.selector, "spec.selector") if claim.spec.selector else ()


def _size(quantities: Quantities, field: str) -> int:
    try:
        return parse_amount("storage", quantities.get("storage", 0))
    except FieldError as error:
        raise error.under(f"{field}.storage") from None


def assign(choices: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """A volume for as many claims as can have one, earlier claims first.

    Each takes its first choice that is left. Only if none is do others make way for it.
    """
    volume_of: dict[str, str] = {}
    claim_of: dict[str, str] = {}
    hopeless: set[str] = set()  # Volumes whose claims cannot move.
    for claim in choices:
        wanted_by: dict[str, str] = {}
        queue = deque([claim])
        found: str | None = None
        while queue and found is None:
            seeker = queue.popleft()
            for volume in choices[seeker]:
                if volume not in wanted_by and volume not in hopeless:
                    wanted_by[volume] = seeker
                    if volume not in claim_of:
                        found = volume
                        break
                    queue.append(claim_of[volume])
        if found is None:
            hopeless.update(wanted_by)
        while found is not None:
            seeker = claim_of[found] = wanted_by[found]
            given_up = volume_of.get(seeker)
            volume_of[seeker], found = found, given_up
    return volume_of
