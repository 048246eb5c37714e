"""The rules of one account: what it may take."""


def may_post(used: int, amount: int, ceiling: int) -> bool:
    """An account never passes its ceiling; one that is already over it takes nothing more."""
    return amount == 0 or used + amount <= ceiling


def unmet(used: int, posted: int, ceiling: int) -> int:
    """How much of what a plan has posted so far still has no room."""
    return min(posted, max(0, used - ceiling))


def may_bind(held: int, awaited: int, amount: int, ceiling: int) -> bool:
    """Whether a task fits once the leaving tasks that it waits for, worth `awaited`, are gone."""
    return may_post(held - awaited, amount, ceiling)


def held_after(held: int, awaited: int, amount: int) -> int:
    """A task takes the room of those that it waits for first, and free room for the rest."""
    return held + amount - min(amount, awaited)


def spill(permanent: int, unpromised: int) -> int:
    """The permanent work of a vertex that must be borrowed from the vertex above it."""
    return max(0, permanent - unpromised)


def ceiling_for_nominees(ceiling: int, used: int, nominated: int) -> int:
    """A limit that lasts for one cycle never shuts out a job whose room is being cleared."""
    return max(ceiling, used + nominated)
