"""Leader election and the fence, under the shipped roles and admission policy."""

import signal
import subprocess
import sys
import time

import pytest

from apportion.adapters.kubeapi import ApiError, Client
from apportion.service.kube.election import EPOCH_ANNOTATION, Election, Timing, is_fenced
from support.kube import beside
from support.kube.cluster import NAMESPACE, node, path_of, pod
from support.kube.plane import ROOT, wait_for

QUICK = Timing(lease=6, step_down=5, retry=0.2, settle=0.5)
PATIENT = Timing(lease=600, step_down=500, retry=0.2, settle=0.5)

CANDIDATE = """
import sys
from apportion.adapters.kubeapi import Client
from apportion.service.kube.election import Election
client = Client.from_kubeconfig(sys.argv[1])
election = Election(client, client.namespace)
election.start()
for _ in sys.stdin:
    print(election.epoch or 0, flush=True)
"""


@pytest.fixture
def client(cluster, scheduler_kubeconfig):
    with Client.from_kubeconfig(scheduler_kubeconfig) as client:
        yield client


@pytest.fixture
def campaign(client):
    elections = []

    def start(timing=PATIENT, **options):
        elections.append(election := Election(client, NAMESPACE, timing=timing, **options))
        election.start()
        return election

    yield start
    for election in elections:
        election.stop()


def leading(election):
    return wait_for(lambda: election.epoch, "a leader")


def stamped(name, epoch):
    return {"name": name, "annotations": {} if epoch is None else {EPOCH_ANNOTATION: str(epoch)}}


def bind(client, name, epoch):
    body = {"metadata": stamped(name, epoch), "target": {"name": "n"}}
    client.request("POST", path_of("Pod", f"{name}/binding"), body)


def evict(client, name, epoch):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": stamped(name, epoch)}
    client.request("POST", path_of("Pod", f"{name}/eviction"), body)


def store(client, name, epoch):
    body = {"metadata": stamped(f"apportion-state-{name}", epoch)}
    client.request("POST", path_of("ConfigMap", "", NAMESPACE), body)


def test_one_of_many_leads_and_each_hands_over_to_a_higher_epoch(campaign):
    running, epochs = [campaign() for _ in range(4)], []
    while running:
        [leader] = wait_for(lambda: [each for each in running if each.epoch])
        wait_for(lambda: {each.holder for each in running} == {leader.identity})  # noqa: B023
        epochs.append(leader.epoch)
        leader.stop()  # Without the release, the next would wait ten minutes.
        assert leader.epoch is None
        running.remove(leader)
    assert epochs == list(range(epochs[0], epochs[0] + 4))


def test_a_leader_that_renews_outlasts_its_lease(cluster, campaign):
    epoch = leading(leader := campaign(QUICK))
    follower, until = campaign(QUICK), time.monotonic() + QUICK.lease + 1
    wait_for(lambda: follower.epoch or time.monotonic() > until)
    assert (leader.epoch, follower.epoch) == (epoch, None)


def test_a_leader_cut_off_steps_down_and_returns_in_a_new_epoch(cluster, campaign):
    told = []
    leader = campaign(QUICK, on_change=lambda: told.append(leader.epoch))
    first = leading(leader)
    cluster.plane.stop_api_server()
    wait_for(lambda: told == [first, None])
    assert leader.error is not None
    cluster.plane.start_api_server()
    assert leading(leader) > first


def test_a_paused_leader_is_replaced_in_under_30_seconds_and_knows_it(
    cluster, client, campaign, scheduler_kubeconfig
):
    command = [sys.executable, "-c", CANDIDATE, scheduler_kubeconfig]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as old:

        def old_epoch():
            old.stdin.write(b"\n")
            return int(old.stdout.readline())

        try:
            first = wait_for(old_epoch)
            follower = campaign(Timing())
            old.send_signal(signal.SIGSTOP)
            assert wait_for(lambda: follower.epoch, seconds=30) == first + 1
            old.send_signal(signal.SIGCONT)
            assert old_epoch() == 0
        finally:
            old.kill()


@pytest.mark.parametrize("write", [bind, evict, store])
def test_the_fence_refuses_an_older_epoch_only(cluster, client, campaign, write):
    cluster.create(pod("a"), pod("b"))
    old_epoch = leading(old := campaign())
    old.stop()
    epoch = leading(new := campaign())
    assert new.fence_works
    with pytest.raises(ApiError) as refusal:
        write(client, "a", old_epoch)
    assert refusal.value.status == 403
    assert is_fenced(refusal.value)
    write(client, "a", epoch)
    write(client, "b", None)


def test_an_administrator_may_edit_state_from_an_older_epoch(cluster, client, campaign):
    body = {"metadata": stamped("apportion-state", leading(old := campaign()))}
    client.request("POST", path_of("ConfigMap", "", NAMESPACE), body)
    old.stop()
    leading(campaign())
    cluster.patch("ConfigMap", "apportion-state", {"data": {"by": "admin"}}, NAMESPACE)
    with pytest.raises(ApiError, match="newer apportion leader"):
        client.request("PUT", path_of("ConfigMap", "apportion-state", NAMESPACE), body)


@pytest.mark.parametrize("parameter", ["held", "deleted", "garbled"])
def test_the_fence_never_stops_kube_scheduler_or_a_drain(cluster, campaign, kubelet, parameter):
    leading(leader := campaign())
    if parameter != "held":
        leader.stop()
    if parameter == "deleted":
        cluster.delete("LimitRange", "apportion-fence", NAMESPACE)
    if parameter == "garbled":
        garbled = {"metadata": stamped("apportion-fence", "x")}
        cluster.patch("LimitRange", "apportion-fence", garbled, NAMESPACE)
    cluster.plane.start_scheduler()
    cluster.create(node("n"), pod("theirs", schedulerName="default-scheduler"), pod("ours"))
    bind(cluster.client, "ours", 1 if parameter != "held" else leader.epoch)
    assert cluster.wait_until_bound("theirs") == "n"
    cluster.plane.kubectl("drain", "n", "--force", "--timeout=60s")
    assert cluster.list("Pod") == []


def test_the_epoch_rises_past_a_lease_that_was_deleted(cluster, campaign):
    first = leading(old := campaign())
    old.stop()
    cluster.delete("Lease", "apportion", NAMESPACE)
    wait_for(lambda: time.time() > first + 1)
    assert leading(new := campaign()) > first
    assert new.fence_works


def test_applying_the_manifests_again_leaves_the_leader_alone(cluster, campaign):
    epoch = leading(leader := campaign())
    cluster.deploy("base", NAMESPACE, "apportion")
    lease = cluster.get("Lease", "apportion", NAMESPACE)
    assert lease["spec"]["holderIdentity"] == leader.identity
    assert lease["metadata"]["annotations"][EPOCH_ANNOTATION] == str(epoch)


def test_a_leader_finds_out_that_nothing_fences_its_lease(cluster, scheduler_kubeconfig, caplog):
    cluster.delete("Lease", "apportion", NAMESPACE)
    election = Election(cluster.client, "default", "unfenced", timing=PATIENT)
    election.start()
    leading(election)
    election.stop()
    assert election.fence_works is False
    assert "no admission policy" in caplog.text


def test_after_a_reinstall_the_fence_refuses_old_leaders_and_never_the_new(
    cluster, client, campaign
):
    """The first leader's clock was ahead, so the time would give a lower epoch."""
    files = [f"--filename={ROOT}/deploy/base/{name}.yaml" for name in ("fence", "lease")]
    cluster.plane.kubectl("apply", *files)
    ahead = stamped("apportion", int(time.time()) + 3600)
    cluster.patch("Lease", "apportion", {"metadata": ahead}, NAMESPACE)
    cluster.create(pod("a"))

    def is_refused(epoch):
        probe = {"metadata": stamped("a", epoch), "target": {"name": "n"}}
        return bool(beside.refusal(client, "POST", path_of("Pod", "a/binding"), probe))

    epochs = [leading(leader := campaign())]
    leader.stop()
    cluster.plane.kubectl("delete", *files)
    wait_for(lambda: not is_refused(1), "the policy to be gone")
    cluster.plane.kubectl("apply", *files)
    wait_for(lambda: is_refused(1), "the policy to be back")
    for _ in range(2):
        epochs.append(leading(leader := campaign()))
        assert leader.fence_works
        assert [is_refused(each) for each in epochs[-2:]] == [True, False]
        leader.stop()
