"""What `plan` makes of free volumes, single-pod claims and attach limits."""

import random
from functools import partial
from itertools import permutations

import msgspec
import pytest
from msgspec.structs import replace

from apportion import api
from apportion.adapters.kubernetes import load as dumps
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.adapters.kubernetes.live import LiveCluster
from apportion.adapters.kubernetes.served import read_served
from apportion.adapters.kubernetes.translation.volumes.matching import assign
from apportion.core.state.state import State
from apportion.spec.model.policy import TenantPolicy
from support.kube.cluster import GPU, node, pod
from support.kube.manifests import load
from support.kube.scheduler import GANG, gang
from support.kube.storage import (
    DRIVER,
    HOSTNAME,
    SELECTED,
    ZONE,
    bound_claim,
    claim,
    claimant,
    csi_node,
    mounting,
    storage_class,
    volume,
)

NODES = [node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1", "b2")]
ONE_POD = "ReadWriteOncePod"


def plan(*objects, nodes=NODES):
    return api.plan(load(*nodes, *objects))


def placed(*objects, **options):
    return {each.task.split("/")[1]: each.node for each in plan(*objects, **options).placements}


def claimants(count, **options):
    return [each for n in range(count) for each in claimant(f"p{n}", **options)]


def in_gang(count):
    return [gang("g", count)[0], *claimants(count, labels={GANG: "g"})]


def with_metadata(body, **fields):
    return body | {"metadata": body["metadata"] | fields}


@pytest.mark.parametrize(
    "unsuitable",
    [
        volume("v", 9),
        volume("v", storageClassName="other"),
        volume("v", accessModes=["ReadOnlyMany"]),
        volume("v", volumeMode="Block"),
        volume("v", volumeAttributesClassName="fast"),
        volume("v", labels={"old": "yes"}),
        volume("v", claimRef={"namespace": "default", "name": "another"}),
        volume("v", claimRef={"namespace": "default", "name": "c", "uid": "of an earlier claim"}),
        volume("v") | {"status": {"phase": "Released"}},
        with_metadata(volume("v"), deletionTimestamp="2026-01-01T00:00:00Z"),
    ],
)
def test_a_volume_must_suit_the_claim(unsuitable):
    selector = {"matchExpressions": [{"key": "old", "operator": "DoesNotExist"}]}
    asking = storage_class(), claim("c", selector=selector), mounting("p", "c")
    assert placed(*asking, volume("v", on="b2")) == {"p": "b2"}
    (cause,) = load(*asking, unsuitable).tasks["default/p"].unsupported
    assert "has no free volume that suits it" in cause


def test_a_volume_that_another_claim_names_is_not_free():
    assert not placed(storage_class(), volume("v"), claim("q", volumeName="v"), *claimant("p"))


@pytest.mark.parametrize("phase", ["Lost", "Pending"])
def test_a_stored_claim_that_only_names_its_volume_is_not_bound(phase):
    stored = with_metadata(claim("c", volumeName="v"), uid="1")
    assert placed(volume("v"), stored | {"status": {"phase": "Bound"}}, mounting("p", "c"))
    assert not placed(volume("v"), stored | {"status": {"phase": phase}}, mounting("p", "c"))


def test_a_volume_that_names_the_claim_outranks_all_others():
    reserved = volume("mine", 99, on="b1", claimRef={"namespace": "default", "name": "p"})
    objects = storage_class(provisioner=DRIVER), volume("v", on="a1"), reserved, *claimant("p")
    assert placed(*objects) == {"p": "b1"}


@pytest.mark.parametrize("where", ["a1", "a2", "b1", "b2"])
def test_a_node_with_an_existing_volume_is_preferred_to_a_new_volume(where):
    objects = storage_class(provisioner=DRIVER), volume("v", on=where), *claimant("p", gpus=1)
    assert placed(*objects, pod("other", gpus=1, nodeName="a2")) == {"p": where}
    assert placed(*objects, pod("other", gpus=8, nodeName=where))["p"] != where


def test_an_existing_volume_serves_where_none_can_be_made():
    storage = storage_class(provisioner=DRIVER, zones=["c"])
    assert list(placed(storage, volume("v", on="b2"), *claimants(2)).values()) == ["b2"]


def test_a_manifest_with_no_class_has_the_default():
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    storage = with_metadata(storage_class(), annotations=default)
    objects = storage, volume("v", on="b1"), mounting("p", "c")
    assert placed(*objects, claim("c", storageClassName=None)) == {"p": "b1"}
    assert placed(*objects, claim("c", storageClassName="")) == {}


def test_a_gang_spreads_over_the_local_volumes_or_takes_none():
    disks = [volume(f"v{n}", on=name) for n, name in enumerate(["a1", "b2", "b2", "b2"])]
    assert sorted(placed(storage_class(), *disks, *in_gang(4)).values()) == ["a1", *["b2"] * 3]
    assert placed(storage_class(), *disks, *in_gang(5)) == {}


def test_a_gang_spreads_over_zonal_volumes():
    disks = [volume(f"{zone}{n}", zone=zone) for zone in "ab" for n in range(2)]
    nodes = placed(storage_class(), *disks, *in_gang(4)).values()
    assert sorted(name[0] for name in nodes) == list("aabb")
    assert placed(storage_class(), *disks, *in_gang(5)) == {}


def test_a_pod_that_cannot_start_keeps_no_volume_from_another():
    for disk in (volume("v"), volume("v", zone="a"), volume("v", on="a1")):
        assert list(placed(storage_class(), disk, *claimant("a", gpus=9), *claimant("b"))) == ["b"]


def test_pods_that_share_a_claim_share_its_local_volume():
    disks = volume("v", on="a1"), volume("w", on="b1")
    sharers = [mounting(name, "c", gpus=4) for name in "pqr"]
    nodes = list(placed(storage_class(), *disks, claim("c"), *sharers).values())
    assert nodes in (["a1"] * 2, ["b1"] * 2)


def test_a_claim_that_cannot_be_read_stops_only_its_pod():
    bad = claim("c", resources={"requests": {"storage": "1e999"}})
    assert list(placed(storage_class(), volume("v"), bad, mounting("p", "c"), *claimant("q"))) == [
        "q"
    ]


def test_an_ephemeral_volume_takes_no_claim_that_was_made_for_another():
    disk, stored = bound_claim("p-scratch")
    user = with_metadata(pod("p", volumes=[{"name": "scratch", "ephemeral": {}}]), uid="1")
    assert placed(disk, with_metadata(stored, uid="2"), user) == {}
    owners = [{"kind": "Pod", "name": "p", "controller": True}]
    assert placed(disk, with_metadata(stored, uid="2", ownerReferences=owners), user)


@pytest.mark.parametrize("seed", range(60))
def test_every_plan_can_be_served_and_leaves_no_local_volume_unused(seed):
    rng, names = random.Random(seed), [each["metadata"]["name"] for each in NODES]
    is_local = seed % 2
    disks = {}
    for n in range(rng.randint(1, 6)):
        reach = rng.choice(names if is_local else [*names, "a", "b", ""])
        disks[f"v{n}"] = reach, rng.choice([1, 2, 3]), rng.choice("xy")
    wishes = {f"c{n}": (rng.choice([1, 2, 3]), rng.choice(["x", "y", "xy"])) for n in range(6)}
    pods = {"p0": ["c0", "c1"], **{f"p{n}": [f"c{n}"] for n in range(2, 6)}}
    objects = [storage_class(), *(mounting(name, *claims) for name, claims in pods.items())]
    for name, (reach, size, kind) in disks.items():
        where = {"on" if reach in names else "zone": reach}
        objects.append(volume(name, size, labels={"kind": kind}, **where))
    for name, (size, kinds) in wishes.items():
        kind = {"key": "kind", "operator": "In", "values": list(kinds)}
        objects.append(claim(name, size, selector={"matchExpressions": [kind]}))

    def can_be_served(nodes):
        asks = [(at, *wishes[each]) for name, at in nodes.items() for each in pods[name]]
        return any(
            all(
                at.startswith(reach) and size >= least and kind in kinds
                for (at, least, kinds), (reach, size, kind) in zip(asks, chosen, strict=True)
            )
            for chosen in permutations(disks.values(), len(asks))
        )

    nodes = placed(*objects)
    assert can_be_served(nodes)
    for name in pods.keys() - nodes.keys() if is_local or not nodes else ():
        assert not any(can_be_served(nodes | {name: at}) for at in names)


def test_more_kinds_of_claim_than_are_counted_still_share_no_volume():
    disks = [volume(f"v{size}", size, on="a1") for size in range(1, 21)]
    pods = [each for n in range(40) for each in claimant(f"p{n}", n // 2 + 1)]
    sizes = sorted(int(name[1:]) // 2 + 1 for name in placed(storage_class(), *disks, *pods))
    assert sizes
    assert all(size <= 20 - n for n, size in enumerate(reversed(sizes)))


def test_claims_make_way_for_one_that_has_no_other_choice():
    choices = {"a": ["1", "2"], "b": ["2", "3"], "c": ["1"], "d": ["1", "3"], "e": ["4", "5"]}
    assert assign(choices) == {"a": "2", "b": "3", "c": "1", "e": "4"}


def test_one_pod_gets_a_single_pod_claim_and_one_that_cannot_start_blocks_none():
    pods = mounting("a", "c", gpus=9), mounting("b", "c"), mounting("c", "c")
    assert list(placed(*bound_claim("c", ONE_POD), *pods)) in (["b"], ["c"])
    assert placed(*bound_claim("c", ONE_POD), mounting("z", "c", nodeName="b1"), *pods) == {}


def test_a_pod_is_told_that_another_has_its_volume():
    made = plan(*bound_claim("c", ONE_POD), mounting("z", "c", nodeName="b1"), mounting("p", "c"))
    assert "while another pod has its volume" in made.pending[0].message


def test_single_pod_claims_exclude_whichever_others_a_pod_has():
    claims = [*bound_claim("c", ONE_POD), *bound_claim("d", ONE_POD)]
    holder, pods = mounting("h", "c", "d", nodeName="a1"), (mounting("p", "c"), mounting("q", "d"))
    assert placed(*claims, holder, *pods) == {}
    assert placed(*claims, *pods, mounting("r", "c", "d", gpus=9)).keys() == {"p", "q"}


def test_the_holder_of_a_single_pod_claim_can_be_preempted():
    holder = mounting("low", "c", nodeName="a1", priority=0)
    made = plan(*bound_claim("c", ONE_POD), holder, mounting("high", "c", priority=9))
    assert [each.victim for each in made.preemptions] == ["default/low"]


def attached(count, **options):
    names = [f"{options.get('nodeName', 'p')}-{n}" for n in range(count)]
    return [
        each for name in names for each in (*bound_claim(name), mounting(name, name, **options))
    ]


def test_attach_limits_hold_for_running_and_planned_pods_together():
    limits = [csi_node("a1", 3), csi_node("a2", 0)]
    objects = *limits, *attached(2, nodeName="a1"), *attached(3), pod("plain")
    nodes = placed(*objects, nodes=NODES[:2])
    assert nodes.pop("plain")
    assert list(nodes.values()) == ["a1"]
    assert len(placed(*objects, nodes=NODES[:3])) == 4


def test_a_volume_that_running_pods_share_on_a_node_counts_once():
    sharers = [mounting(f"r{n}", "c", nodeName="a1") for n in range(3)]
    objects = csi_node("a1", 2), *bound_claim("c"), *sharers, *attached(2)
    made = plan(*objects, nodes=NODES[:1])
    assert (len(made.placements), made.warnings) == (1, ())


def test_a_volume_that_is_yet_to_be_made_counts_against_the_limit():
    objects = storage_class(provisioner=DRIVER), csi_node("a1", 2), *claimants(3)
    assert len(placed(*objects, nodes=NODES[:1])) == 2


def test_an_in_tree_disk_counts_for_its_driver():
    limit = csi_node("a1", 1)
    limit["spec"]["drivers"][0]["name"] = "ebs.csi.aws.com"
    inline = pod("r", nodeName="a1", volumes=[{"name": "v", "awsElasticBlockStore": {}}])
    waiting = *bound_claim("c", csi=None, awsElasticBlockStore={}), mounting("p", "c")
    assert placed(limit, *waiting, nodes=NODES[:1])
    assert not placed(limit, inline, *waiting, nodes=NODES[:1])


def test_counts_of_volumes_are_no_part_of_a_share_or_a_guarantee():
    policy = api.Policy(tenants={"default": TenantPolicy(guarantee={GPU: 1})})
    limits = [csi_node(each["metadata"]["name"], 1) for each in NODES]
    objects = storage_class(), volume("v", on="a1"), *claimants(2, gpus=1), *attached(1, gpus=1)
    cluster = load(*NODES, *limits, *objects, pod("plain", gpus=1))
    state = State(cluster, policy, 0)
    assert api.plan(cluster, policy).tenants[0].after.keys() == {"cpu", "pods", GPU}
    assert len({work.share for work in state.works.values()}) == 1
    assert len({frozenset(state.nodes.worth(w.request, 0)) for w in state.works.values()}) == 1


def random_object(pick):
    name, disk, host = pick("cde"), pick("uvw"), pick(NODES[:3])["metadata"]["name"]
    modes = [pick([ONE_POD, "ReadWriteOnce", "ReadWriteOnce"])]
    to = pick([None, None, {"namespace": "default", "name": name}])
    where = pick([{"on": host}, {"on": host}, {"zone": host[0]}, {}])
    asking = claim(name, pick([1, 2]), accessModes=modes, volumeName=pick(["", "", "", disk]))
    return pick(
        [
            node(host, labels={ZONE: pick("ab"), HOSTNAME: host}),
            csi_node(host, pick([0, 2, None]), pick([[], [ZONE]])),
            storage_class(provisioner=pick([DRIVER, *["kubernetes.io/no-provisioner"] * 3])),
            storage_class(provisioner=DRIVER, zones=["b"]),
            with_metadata(asking, annotations=pick([{}, {}, {}, {SELECTED: host}])),
            volume(disk, pick([1, 2]), accessModes=[*modes, "ReadWriteOnce"], claimRef=to, **where),
            mounting(pick("pqrs"), *{name, pick("cde")}, nodeName=pick(["", "", "", host])),
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_watched_cluster_equals_a_dump_after_any_changes(seed, monkeypatch):
    monkeypatch.setattr(dumps, "Inventory", partial(Inventory, watched=True))  # For its wording.
    rng, live, present = random.Random(seed), LiveCluster(), {}
    for _ in range(150):
        for _ in range(rng.randint(1, 3)):
            body = random_object(rng.choice)
            kind, key = type_of(body["apiVersion"], body["kind"]), body["metadata"]["name"]
            served, present[kind, key] = read_served(kind, msgspec.json.encode(body)), body
            if rng.random() < 0.1 and len(present) > 1:
                served = replace(served, body=None)
                del present[kind, key]
            live.put(kind, served)
        live.refresh()
        dump = load(*present.values())
        assert live.setting.nodes == dump.nodes
        assert live.tasks == {name: replace(task, source="") for name, task in dump.tasks.items()}
