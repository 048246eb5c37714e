"""The rest of a gang that has lost a member are stopped only on evidence."""

import pytest
from msgspec.structs import replace

from apportion.core.state.observed.memory import Memory, Unsettled
from apportion.spec.model.cluster import Deletion, GangTerms
from apportion.spec.model.constraints import NodeFilter, Requirement
from apportion.spec.model.observations import BindFailed, GangUnsettled, Nominated
from support.build import NOW, pod
from support.watched import Watched

PATIENCE, LONG = 30, 3600
FAILED = {"finished": True, "failed": True}
ELSEWHERE = {"node_filters": (NodeFilter("nodeSelector", ((Requirement("pool", "In", ("x",)),),)),)}


class Gang(Watched):
    """It runs, on a node that it fills."""

    def __init__(self, count=2, size=None, **fields):
        self.fields = {"gang": "a/g", "owner": "Job/g", **fields}
        members = (pod(f"a/{n}", 1, on="n", age=100, **self.fields) for n in range(count))
        super().__init__(count, *members, gangs={"a/g": size or count})

    def add(self, name, **fields):
        self.make(name, 1, **self.fields | fields)

    def resize(self, size):
        self.settings["gangs"] = {"a/g": size}

    def stopped_after(self, seconds):
        self.wait(seconds)
        return self.stranded()


@pytest.mark.parametrize("how", [{}, FAILED, {"unexplained": True}], ids=str)
def test_the_patience_begins_once_the_replacement_waits(how):
    world = Gang()
    world.remove("a/1", **how)
    assert world.stopped_after(600) == []
    assert len(world.facts.stand_ins()) == 1
    world.add("a/new")
    assert world.facts.stand_ins() == {}
    assert world.stopped_after(PATIENCE - 1) == []
    assert world.stopped_after(1) == ["a/0"]


def test_if_an_owner_makes_no_replacement_the_room_is_given_up_and_the_rest_run_on():
    world = Gang()
    world.remove("a/1")
    assert (world.stopped_after(660), world.facts.stand_ins()) == ([], {})
    assert world.stopped_after(LONG) == []


def test_the_patience_waits_for_every_replacement_and_for_its_gates():
    world = Gang(3)
    world.remove("a/1")
    world.remove("a/2")
    world.add("a/new")
    assert world.stopped_after(LONG) == []
    world.add("a/gated", gates=("example.com/admission",))
    assert world.stopped_after(LONG) == []
    world.add("a/gated")
    assert world.stopped_after(PATIENCE) == ["a/0"]


def test_the_patience_begins_anew_when_held_room_is_lost():
    world = Gang()
    world.remove("a/1")
    world.add("a/new")
    for node in ("n", None):
        world.wait(PATIENCE - 1)
        world.see(first=[Nominated(at=world.now, task="a/new", node=node)])
        assert world.stopped_after(1) == []
    assert world.stopped_after(PATIENCE) == ["a/0"]


def test_bare_pods_are_stopped_once_the_member_has_been_gone_for_the_patience():
    world = Gang(owner=None)
    world.see(replace(world.pods["a/1"], deletion=Deletion(NOW, NOW + 60)))
    assert world.stopped_after(60) == []
    world.remove("a/1")
    assert world.stopped_after(PATIENCE - 1) == []
    assert world.stopped_after(1) == ["a/0"]


def test_a_bare_replacement_has_the_whole_patience():
    world = Gang(owner=None)
    world.remove("a/1")
    world.wait(PATIENCE - 1)
    world.add("a/new")
    assert world.stopped_after(PATIENCE - 1) == []
    assert world.stopped_after(1) == ["a/0"]


@pytest.mark.parametrize("how", [{"finished": True}, FAILED, {"unexplained": True}], ids=str)
def test_a_bare_pod_that_may_have_ended_by_itself_stops_nothing(how):
    world = Gang(owner=None)
    world.remove("a/1", **how)
    assert world.stopped_after(LONG) == []


@pytest.mark.parametrize("how", [{"finished": True}, {"unexplained": True}, None], ids=str)
def test_a_spare_is_no_replacement_for_a_member_that_may_have_succeeded(how):
    world = Gang()
    world.add("a/spare")
    if how:
        world.remove("a/1", **how)
    else:
        del world.pods["a/1"]
        world.lead()
    assert world.stopped_after(LONG) == []


@pytest.mark.parametrize("size", [1, 3])
def test_a_gang_that_was_never_whole_or_still_is_runs_on(size):
    world = Gang(size=size)
    world.remove("a/1")
    assert world.facts.stand_ins() == {}
    world.add("a/new")
    world.add("a/more")
    assert world.stopped_after(LONG) == []


@pytest.mark.parametrize("how", [{}, FAILED], ids=str)
def test_a_presumed_gang_has_no_claim_and_is_never_stopped(how):
    world = Gang(gang_terms=GangTerms(presumed=True))
    world.remove("a/1", **how)
    assert world.facts.stand_ins() == {}
    world.add("a/new")
    assert not world.facts.tasks["a/new"].replaces
    assert world.stopped_after(LONG) == []
    world.lead()
    assert world.stopped_after(LONG) == []


@pytest.mark.parametrize(("presumed", "stopped"), [(True, []), (False, ["a/0"])])
def test_a_refused_bind_stops_nothing_of_a_presumed_gang(presumed, stopped):
    world = Gang(1, size=2, gang_terms=GangTerms(presumed=presumed))
    world.add("a/new")
    begun = GangUnsettled(at=NOW, gang="a/g", members=("a/new",), starting=True)
    world.see(first=[begun, BindFailed(at=NOW, task="a/new", refused=True)])
    assert world.stopped_after(PATIENCE) == stopped


@pytest.mark.parametrize("is_older", [False, True])
def test_a_loss_while_nobody_leads_is_found(is_older):
    world = Gang()
    del world.pods["a/1"]
    world.pods["a/new"] = pod("a/new", 1, **world.fields)
    world.lead(is_older and Memory(gangs={"a/g": Unsettled(False, {"a/1": "a/1"}, None, True)}))
    assert world.stranded() == []
    assert world.stopped_after(PATIENCE) == ["a/0"]


@pytest.mark.parametrize("has_lost_one", [False, True])
@pytest.mark.parametrize("is_led", [False, True])
def test_a_gang_that_is_scaled_up_runs_on(is_led, has_lost_one):
    world = Gang()
    if has_lost_one:
        world.remove("a/1")
    world.resize(3)
    world.pods |= {name: pod(name, 1, **world.fields) for name in ("a/new", "a/more")}
    world.see(*world.pods.values()) if is_led else world.lead()
    assert world.stopped_after(LONG) == []


def test_a_role_that_is_added_while_nobody_leads_is_no_loss():
    world = Gang()
    terms = GangTerms((("new", 1),))
    world.pods["a/new"] = pod("a/new", 1, role="new", **world.fields)
    world.pods = {name: replace(each, gang_terms=terms) for name, each in world.pods.items()}
    world.lead()
    assert world.stopped_after(LONG) == []


@pytest.mark.parametrize(
    ("change", "stopped"), [({"cpus": 2}, []), ({"rules": ELSEWHERE}, []), ({}, ["a/0"])]
)
def test_a_service_is_not_stopped_for_a_new_version(change, stopped):
    world = Gang(service=True)
    world.remove("a/1")
    world.add("a/new", **change)
    world.lead()
    assert world.stopped_after(LONG) == stopped
