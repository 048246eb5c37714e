"""A gang is bound, and evicted, one pod at a time. None is left half-way."""

from collections.abc import Iterator

from apportion.service.kube.memory import Unsettled
from apportion.service.kube.view import View, patience
from apportion.service.kube.writes import Ref
from apportion.spec import rules


def begin(view: View, gang: str, names: list[str], *, starting: bool) -> None:
    """To be stored before the first write. Trying again gains a gang no time."""
    deadline = view.now + (patience(view.policy) if starting else 0)
    earlier = view.memory.gangs.get(gang)
    if starting and earlier and earlier.starting and earlier.deadline > view.now:
        deadline = earlier.deadline
    members = {name: view.ref(name).uid for name in names}
    view.memory.gangs[gang] = Unsettled(starting, members, deadline)


def stranded(view: View) -> Iterator[tuple[str, list[str], bool]]:
    """Forgets the gangs that have settled.

    Yields each that has to be stopped, with its running members and whether it was starting.
    """
    for gang, unsettled in list(view.memory.gangs.items()):
        pods = {name: view.current(Ref(name, uid)) for name, uid in unsettled.members.items()}
        if unsettled.starting:  # One that has finished since was bound too.
            for name, seen in pods.items():
                if seen and seen.bound:
                    del unsettled.members[name]
        names = sorted(view.mirror.live.members(gang))
        dealings = (view.dealings.get(view.ref(name)) for name in names)
        if any(each and (each.binding or each.stopping) for each in dealings):
            continue
        tasks = [view.tasks[name] for name in names]
        running = [t.name for t in tasks if t.gang and t.node and not t.terminating]
        if unsettled.starting:
            is_all_or_nothing = not unsettled.members
        else:
            is_all_or_nothing = all(seen and not seen.deleted for seen in pods.values())
        quorum = view.mirror.live.gangs.get(gang) or len(running) + 1
        if is_all_or_nothing or rules.is_whole(len(running), quorum):
            del view.memory.gangs[gang]
        elif view.now >= unsettled.deadline:
            yield gang, running, unsettled.starting
