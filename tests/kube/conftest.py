"""One control plane for the whole run, emptied between tests."""

import re

import pytest

from support.kube.cluster import NAMESPACE, SHADOW_NAMESPACE, Cluster
from support.kube.kubelet import Kubelet
from support.kube.observer import Observer
from support.kube.plane import ControlPlane
from support.kube.relay import ApiRelay
from support.kube.scheduler import Scheduler

# These need Kubernetes, so pytest runs them only when the files are named: `make test-kube`.
collect_ignore_glob = ["test_*.py", "*/test_*.py"]

# What Python's own child prints if its parent is killed in the instant of starting it.
_STILLBORN = re.compile(r'Traceback.*\n  File "<string>".*\n.*spawn_main\n(?:  .*\n)+EOFError')


@pytest.fixture(scope="session")
def plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="session")
def scheduler_kubeconfig(plane):
    """deploy/base is applied, and this is its service account."""
    return Cluster(plane).deploy("base", NAMESPACE, "apportion")


@pytest.fixture(scope="session")
def shadow_kubeconfig(plane):
    """deploy/shadow is applied, and this is its service account."""
    return Cluster(plane).deploy("shadow", SHADOW_NAMESPACE, "apportion-shadow")


@pytest.fixture
def cluster(plane):
    yield (cluster := Cluster(plane))
    cluster.reset()


@pytest.fixture
def kubelet(cluster):
    with Kubelet(cluster.client) as kubelet:
        yield kubelet


@pytest.fixture
def controllers(cluster):
    """kube-controller-manager, for Deployments, Jobs, budgets, quotas and volumes."""
    cluster.plane.start_controller_manager()


def _scheduler(kubeconfig, folder):
    folder.mkdir()
    yield (scheduler := Scheduler(kubeconfig, folder))
    status = scheduler.stop()
    print(scheduler.log)
    assert status in (None, 0)
    assert "Traceback" not in _STILLBORN.sub("", scheduler.log)


@pytest.fixture
def scheduler(cluster, scheduler_kubeconfig, tmp_path):
    """`apportion kube` under the shipped roles. A test starts it."""
    yield from _scheduler(scheduler_kubeconfig, tmp_path / "scheduler")


@pytest.fixture
def standby(cluster, scheduler_kubeconfig, tmp_path):
    yield from _scheduler(scheduler_kubeconfig, tmp_path / "standby")


@pytest.fixture
def relay(cluster, scheduler_kubeconfig):
    with ApiRelay(cluster.plane) as relay:
        yield relay


@pytest.fixture
def relayed(relay, tmp_path):
    """As `scheduler`, but its requests go through `relay`."""
    yield from _scheduler(relay.kubeconfig, tmp_path / "relayed")


@pytest.fixture
def observer(cluster):
    cluster.install_pod_groups()
    with Observer(cluster.plane) as observer:
        yield observer
