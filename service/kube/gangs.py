"""A gang is bound, and evicted, one pod at a time. None is left half-way."""

from collections.abc import Iterator

from apportion.service.kube.stored_state import Unsettled
from apportion.service.kube.view import View, patience
from apportion.service.kube.writes import Ref
from apportion.spec.rules import preemption


def begin(view: View, gang: str, names: list[str], *, starting: bool) -> None:
    """To be stored before the first write. Trying again gains a gang no time."""
    deadline = view.now + (patience(view.policy) if starting else 0)
    earlier = view.memory.gangs.get(gang)
    if starting and earlier and earlier.starting and (earlier.deadline or 0) > view.now:
        deadline = earlier.deadline or deadline
    members = {name: view.ref(name).uid for name in names}
    was_split = earlier is not None and not starting
    view.memory.gangs[gang] = Unsettled(starting, members, deadline, was_split=was_split)


def resume(view: View) -> None:
    """A new leader has the whole patience in which to complete a gang."""
    for each in view.memory.gangs.values():
        each.deadline = None if each.starting or each.lost else view.now


def note_losses(view: View) -> None:
    """A pod outlives its node for a while. Once it is gone, nothing else tells why."""
    live = view.mirror.live
    for gang in live.gangs.keys() - view.memory.gangs.keys():
        if lost := [name for name in live.members(gang) if _is_lost(view, name)]:
            members = {name: view.ref(name).uid for name in lost}
            view.memory.gangs[gang] = Unsettled(False, members, None, lost=True)


def stranded(view: View) -> Iterator[tuple[str, list[str], Unsettled]]:
    """Forgets the gangs that have settled. Yields each that must stop, with its running members."""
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
        is_untouched = all(seen and not seen.deleted for seen in pods.values())
        if unsettled.starting:
            is_all_or_nothing = not unsettled.members
        elif unsettled.lost:
            is_all_or_nothing = is_untouched and pods.keys() <= view.tasks.keys()
            if is_all_or_nothing and any(_is_lost(view, name) for name in pods):
                continue  # The node may yet come back.
        else:
            is_all_or_nothing = is_untouched and not unsettled.was_split
        quorum = view.mirror.live.gangs.get(gang) or len(running) + 1
        if is_all_or_nothing or preemption.is_whole(len(running), quorum):
            del view.memory.gangs[gang]
            for name in names:  # One that was refused now gives its room back.
                view.touch(name)
        elif unsettled.deadline is None:
            unsettled.deadline = view.now + patience(view.policy)
        elif view.now >= unsettled.deadline:
            yield gang, running, unsettled


def _is_lost(view: View, name: str) -> bool:
    live = view.mirror.live
    node = live.tasks[name].node
    return bool(node) and node not in live.setting.nodes and view.mirror.pods[name].ours
