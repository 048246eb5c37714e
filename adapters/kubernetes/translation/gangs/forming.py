"""Makes gangs of the members of one group, once all of them are seen together."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.adapters.kubernetes.decoding.limits import ResourceQuota
from apportion.adapters.kubernetes.decoding.objects import Namespace
from apportion.adapters.kubernetes.decoding.workloads import BatchJob
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.membership import Shape
from apportion.adapters.kubernetes.translation.gangs.runs import Member, of_this_run
from apportion.adapters.kubernetes.translation.owners.batch import settled
from apportion.adapters.kubernetes.translation.owners.workload import has_ended
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.spec.model.cluster import GangTerms

_LARGEST = 2**31 - 1

CouldRunWhole = Callable[[LivePod, int, int], bool]


class Seat(NamedTuple):
    gang: str | None = None
    role: str = ""
    terms: GangTerms = GangTerms()
    gates: tuple[str, ...] = ()


class Formed(NamedTuple):
    sizes: dict[str, int | None]
    seats: dict[str, Seat]  # By the name of the pod.


@dataclass
class _Gang:
    members: list[tuple[Member, str]]  # Each with its role.
    minimum: int | None
    roles: dict[str, int] = field(default_factory=dict)
    indivisible: bool = False
    joins: str | None = None
    follows: bool = False
    is_presumed: bool = False

    @property
    def live(self) -> list[Member]:
        return [member for member, _ in self.members if not member.has_succeeded]


def form(
    group: str, members: Iterable[Member], lookup: Lookup, could_run_whole: CouldRunWhole
) -> Formed:
    stages: defaultdict[str, list[Member]] = defaultdict(list)
    for member in sorted(of_this_run(list(members)), key=lambda each: each.pod.name):
        stages[member.says.stage].append(member)
    gangs: dict[str, _Gang] = {}
    unseen = _unseen(stages, lookup)
    for stage, own in sorted(stages.items()):
        shape = _agreed(group, own, lookup)
        if shape and shape.is_presumed:
            lookup.every(ResourceQuota)
            lookup.get(Namespace, own[-1].pod.namespace)  # Stands for the pods that last in it.
            succeeded = sum(each.has_succeeded for each in own)
            if not could_run_whole(own[-1].pod, shape.minimum, succeeded):
                continue
        gang = _gang(own, shape)
        for name, part in (*_split(gang, shape), ("", gang)):
            _count_succeeded(part, Counter() if name or not shape else unseen.of(stage, shape))
            gangs["/".join(filter(None, (stage, name)))] = part
    for stage, gang in list(gangs.items()):
        if gang.joins not in (None, stage) and _joined(gang, gangs.get(gang.joins or "")):
            del gangs[stage]
    return _formed(group, gangs)


def _agreed(group: str, members: list[Member], lookup: Lookup) -> Shape | None:
    """What the members say of their gang. Those that are going or gone may be out of date."""
    said: defaultdict[bool, set[Shape]] = defaultdict(set)
    for member in members:
        if member.says.shape:
            is_past = member.has_succeeded or member.pod.metadata.deletion_timestamp is not None
            said[is_past].add(member.says.shape)
    if len(shapes := said[False] or said[True]) < 2:
        return next(iter(shapes), None)
    if len(sizes := sorted({each.minimum for each in shapes})) > 1:
        lookup.inventory.warn(f"the pods of gang {group} disagree on its size: {sizes[:5]}")
        return None
    return Shape(sizes[0], indivisible=any(each.indivisible for each in shapes))


def _gang(members: list[Member], shape: Shape | None) -> _Gang:
    seated, says = [(each, each.says.role) for each in members], members[0].says
    if shape is None:
        return _Gang(seated, None)
    roles = dict(shape.roles)
    for member, role in seated:
        if member.says.role_minimum > roles.get(role, 0):
            roles[role] = member.says.role_minimum
    return _Gang(
        seated, shape.minimum, roles, shape.indivisible, says.joins, says.follows, shape.is_presumed
    )


def _split(gang: _Gang, shape: Shape | None) -> list[tuple[str, _Gang]]:
    """Makes a role of each subgroup that the gang needs, and a gang of each of the others."""
    if shape is None or not shape.subgroups:
        return []
    rules = {rule.name: rule for rule in shape.subgroups}
    subgroups = _subgroups(gang, {name: rule.size for name, rule in rules.items()})
    inside = {member.pod.name for own in subgroups.values() for member in own}
    gang.members = [pair for pair in gang.members if pair[0].pod.name not in inside]
    others, taken, extras = len(gang.members), Counter[str](), []
    counted = others

    def preference(key: tuple[str, str]) -> tuple[bool, bool, int, tuple[str, str]]:
        own = subgroups[key]
        is_short = len(own) < rules[key[0]].size
        return not any(each.has_started for each in own), is_short, len(key[1]), key

    for key in sorted(subgroups, key=preference):
        rule, own, name = rules[key[0]], subgroups[key], "-".join(key)
        role = own[0].says.role
        if taken[rule.name] < rule.needed or gang.roles.get(role, 0) > 0 or counted < shape.minimum:
            taken[rule.name] += 1
            counted += max(rule.size, len(own))
            gang.roles[role] = gang.roles.get(role, 0) - rule.size
            gang.roles[name] = rule.size
            gang.members += [(each, name) for each in own]
        else:
            extras.append(
                (name, _Gang([(each, "") for each in own], rule.size, {}, gang.indivisible))
            )
    for rule in rules.values():
        if (lacking := rule.needed - taken[rule.name]) > 0:
            gang.roles[rule.name] = max(gang.roles.get(rule.name, 0), lacking * rule.size)
    # Where any one subgroup is enough, each can start without the others.
    follows = bool(others) or max(taken.total(), sum(rule.needed for rule in rules.values())) > 1
    for _, extra in extras:
        extra.follows = follows
    return extras


def _subgroups(gang: _Gang, sizes: dict[str, int]) -> dict[tuple[str, str], list[Member]]:
    """Pods that do not say which they are in are dealt out, those that have started first."""
    subgroups: defaultdict[tuple[str, str], list[Member]] = defaultdict(list)
    dealt = Counter[str]()
    for member, _ in sorted(gang.members, key=lambda pair: not pair[0].has_started):
        if member.says.subgroup and (rule := member.says.subgroup[0]) in sizes:
            if not (name := member.says.subgroup[1]):
                name = f"part{dealt[rule] // sizes[rule]}"
                dealt[rule] += 1
            subgroups[rule, name].append(member)
    return subgroups


class _Unseen(NamedTuple):
    """Members that have succeeded and whose pods are gone, by stage and role."""

    of_jobs: Counter[tuple[str, str]]  # As the Jobs that still have pods tell.
    in_ended_jobs: Counter[tuple[str, str]]  # All those of such Jobs that have ended, gone or not.

    def of(self, stage: str, shape: Shape) -> Counter[str]:
        counts = Counter({role: n for (own, role), n in self.of_jobs.items() if own == stage})
        for role, count in shape.succeeded:
            counts[role] += max(0, count - self.in_ended_jobs[stage, role])
        return counts


def _unseen(stages: dict[str, list[Member]], lookup: Lookup) -> _Unseen:
    jobs: defaultdict[str, list[Member]] = defaultdict(list)
    for members in stages.values():
        for member in members:
            if member.job:
                jobs[member.job].append(member)
    unseen = _Unseen(Counter(), Counter())
    for name, members in jobs.items():
        if job := lookup.get(BatchJob, name):
            seen = Counter((m.says.stage, m.says.role) for m in members if m.has_succeeded)
            last = max((each.says.stage, each.says.role) for each in members)
            gone = Counter({last: max(0, settled(job) - seen.total())})
            unseen.of_jobs.update(gone)
            if has_ended(job):
                unseen.in_ended_jobs.update(seen + gone)
    return unseen


def _count_succeeded(gang: _Gang, unseen: Counter[str]) -> None:
    if gang.minimum is not None:
        done = unseen + Counter(role for member, role in gang.members if member.has_succeeded)
        gang.roles = {role: n - done[role] for role, n in gang.roles.items() if n > done[role]}
        gang.minimum = max(gang.minimum - done.total(), sum(gang.roles.values()))
        if gang.is_presumed and done.total():  # Or a sweep would become a gang as it shrinks.
            gang.minimum = 1


def _joined(late: _Gang, first: _Gang | None) -> bool:
    """Joins them, unless a gang that runs would be short of members that have yet to start."""
    if first is None or first.minimum is None or late.minimum is None:
        return False
    is_whole = sum(each.has_started for each in late.live) >= late.minimum
    start_together = len(late.live) >= late.minimum and not any(e.has_started for e in first.live)
    # While the first run whole, their controller makes again what the others have lost.
    is_mending = len(_running(first)) >= first.minimum and _has_lost_members(late)
    if not (is_whole or start_together or is_mending):
        return False
    first.members += late.members
    first.minimum += late.minimum
    first.roles |= late.roles
    return True


def _running(gang: _Gang) -> list[LivePod]:
    pods = (each.pod for each in gang.live if each.has_started)
    return [pod for pod in pods if pod.metadata.deletion_timestamp is None]


def _has_lost_members(gang: _Gang) -> bool:
    """One that is only being bound has all its pods, each made before any has started."""
    if not (running := _running(gang)):
        return False
    since = min(filter(None, (pod.status.start_time for pod in running)), default=None)
    made = (each.pod.metadata.creation_timestamp for each in gang.live)
    return sum(1 for each in made if not (since and each and each > since)) < (gang.minimum or 0)


def _formed(group: str, gangs: dict[str, _Gang]) -> Formed:
    formed, first = Formed({}, {}), gangs.get("")
    is_open = first is None or any(member.has_started for member, _ in first.members)
    for stage, gang in gangs.items():
        name = f"{group}/{stage}" if stage else group
        roles = tuple(sorted((role, min(n, _LARGEST)) for role, n in gang.roles.items()))
        terms = GangTerms(roles, gang.indivisible, gang.is_presumed)
        gates = (f"apportion/after {group}",) if gang.follows and not is_open else ()
        for member, role in gang.members:
            if not member.has_succeeded:
                own_role = role if role in gang.roles else ""
                formed.seats[member.pod.name] = Seat(
                    name, own_role, terms, () if member.has_started else gates
                )
                formed.sizes[name] = (
                    None if gang.minimum is None else min(max(1, gang.minimum), _LARGEST)
                )
    return formed
