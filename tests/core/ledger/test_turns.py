"""Incomplete gangs that share a quota: whose turn it is, and for how long."""

from itertools import pairwise

from msgspec.structs import replace

from apportion.core.state.observed.turns import LONGEST_TURN, STALL
from apportion.spec.model.cluster import GangTerms
from support.build import GPU, NOW, pod
from support.watched import Watched

KEY = f"requests.{GPU}"
CHARGED = {"quotas": {"a/q": {KEY: 1}}}


def members(gang, count, first=0, **fields):
    fields = {"gang": f"a/{gang}", "owner": f"Job/{gang}", **CHARGED, **fields}
    return [pod(f"a/{gang}-{n}", 1, **fields) for n in range(first, first + count)]


class Namespace(Watched):
    """Each gang needs 8 pods."""

    def __init__(self, *pods, quota=12, **sizes):
        gangs = {f"a/{name}": size for name, size in (dict.fromkeys("xyz", 8) | sizes).items()}
        super().__init__(16, *pods, gangs=gangs, quotas={"a/q": {KEY: quota}})

    def after(self, seconds):
        """Who is told to give way, and to whom."""
        self.orders()
        self.wait(seconds)
        return self.orders()

    def orders(self):
        state = self.leader.books.state_at(self.now)
        tasks, quotas = state.cluster.tasks.values(), state.cluster.quotas
        orders = self.facts.turns.review(state.gangs, tasks, quotas, self.now)
        return {gang.name[2:]: turn.gang[2:] for turn, gang in orders}

    def suspend(self, gang):
        for name in [name for name in self.pods if name.startswith(f"a/{gang}-")]:
            self.remove(name)

    def create(self, gang, count, first=0, **fields):
        self.see(*members(gang, count, first, age=NOW - self.now, **fields))

    @property
    def turn(self):
        return self.facts.turns.current.get("a")


def deadlocked():
    world = Namespace(*members("x", 6, age=50), *members("y", 6, age=40))
    assert world.after(STALL - 1) == {}
    assert world.after(1) == {"y": "x"}
    return world


def test_priority_goes_before_age_and_every_rival_gives_way():
    world = Namespace(*members("x", 4, age=9), *members("y", 4, priority=1), *members("z", 4))
    assert world.after(STALL) == {"x": "y", "z": "y"}


def test_a_turn_ends_once_the_gang_has_its_pods():
    world = deadlocked()
    turn = world.turn
    world.suspend("y")
    assert (world.after(70), turn.is_over) == ({}, False)
    world.create("x", 2, 6)
    assert (world.orders(), turn.is_over) == ({}, True)


def test_nobody_gives_way_where_that_would_not_help():
    roomy = Namespace(*members("x", 6), *members("y", 6), quota=14)
    running = Namespace(*members("x", 2), *members("y", 2), *members("z", 8, on="n"))
    begun = Namespace(*members("x", 6, age=9), *members("y", 5), *members("y", 1, 5, on="n"))
    whole = Namespace(*members("x", 4, priority=1), *members("y", 8))
    for world in (roomy, running, begun, whole):
        assert world.after(STALL) == world.after(LONGEST_TURN) == {}


def test_a_gang_keeps_its_pods_while_it_waits_for_work_to_end_but_not_for_a_service():
    for service, orders in ((False, {}), (True, {"x": "y"})):
        others = [pod(f"a/{n}", 1, on="n", service=service, **CHARGED) for n in range(4)]
        world = Namespace(*members("x", 4, priority=1), *members("y", 4), *others, x=12)
        assert world.after(STALL) == orders


def test_a_gang_that_has_room_and_does_not_use_it_gives_way_in_the_end():
    large = members("y", 1, quotas={"a/q": {KEY: 4}})
    world = Namespace(*members("x", 6, age=9), *large, y=2)
    assert world.after(LONGEST_TURN - 1) == {}
    assert world.after(1) == {"x": "y"}


def test_a_role_without_any_pod_may_be_what_the_quota_keeps_out():
    terms = {"role": "head", "gang_terms": GangTerms((("head", 1), ("worker", 1)))}
    world = Namespace(*members("x", 1, age=9, **terms), *members("y", 1, **terms), x=2, y=2)
    assert world.after(STALL) == {"y": "x"}


def test_a_gang_that_takes_the_freed_quota_gives_way_at_once_unless_it_is_more_urgent():
    for priority, seconds, orders in ((0, 0, {"z": "x"}), (1, STALL, {"x": "z"})):
        world = deadlocked()
        world.suspend("y")
        world.create("z", 6, priority=priority)
        assert world.orders() | world.after(seconds) == orders


def test_gangs_that_never_complete_take_ever_fewer_turns():
    world = Namespace(*members("x", 6, age=50), *members("y", 6, age=40))
    began, turn = {"x": [], "y": []}, None
    for _ in range(700):
        world.wait(10)
        for gang in world.orders():
            world.suspend(gang)
        if turn and turn.is_over:
            assert world.now <= turn.until
            for gang in turn.aside:
                world.create(gang[2:], 6)
        if world.turn and world.turn is not turn:
            began[world.turn.gang[2:]].append(world.now)
        turn = world.turn
    for times in began.values():
        assert [(b - a) // 300 for a, b in pairwise(times)][:3] == [3, 5, 9]


def test_a_gang_whose_room_single_pods_took_is_still_the_first():
    world = deadlocked()
    turn = world.turn
    world.suspend("y")
    world.see(*(pod(f"a/{n}", 1, on="n", **CHARGED) for n in range(6)))
    assert (world.after(LONGEST_TURN), turn.is_over) == ({}, True)
    for n in range(6):
        world.remove(f"a/{n}")
    world.create("y", 6)
    assert world.orders() == {"y": "x"}


def test_if_a_rival_cannot_be_suspended_the_turn_is_its_own():
    world = deadlocked()
    world.turn.kept.add("a/y")
    assert world.orders() == {"x": "y"}


def test_a_gang_that_may_be_suspended_at_any_moment_does_not_start():
    world = deadlocked()
    world.create("y", 2, 6)
    assert world.cycle() == []
    world.turn.kept.add("a/y")
    world.wait(1)
    assert len(world.cycle()) == 8


def test_a_gang_keeps_its_place_for_hours_and_under_a_new_leader():
    world = deadlocked()
    world.suspend("y")
    world.lead()
    world.wait(1)
    world.wait(7200)
    world.suspend("x")
    world.see(*members("z", 6, age=30))
    world.see(*(replace(each, created=world.now) for each in members("y", 6, 10)))
    assert world.after(STALL) == {"z": "y"}
