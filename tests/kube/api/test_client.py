"""Credentials, connections and lists, against a real API server."""

import json
import shutil
import sys
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from apportion.adapters.kubeapi import ApiError, Client, ReadOnlyError, UnreachableError
from support.kube.cluster import NAMESPACE, node, path_of, pod
from support.kube.plane import HOST, find_binary, run, wait_for
from support.service.relay import Relay

PLUGIN = """
import json, os, pathlib, sys
folder = pathlib.Path(sys.argv[1])
with (folder / "runs").open("a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=runs)
print(json.dumps({"status": json.loads((folder / os.environ["ANSWER"]).read_text())}))
"""


@pytest.fixture
def connect(plane):
    clients = []

    def connect(user=None, *, read_only=False, **cluster):
        path = plane.write_kubeconfig(user or {"token": plane.token}, **cluster)
        clients.append(Client.from_kubeconfig(path, read_only=read_only))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def relay(plane):
    with Relay(plane.port) as relay:
        yield relay


def who(client):
    answer = client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return json.loads(answer)["status"]["userInfo"]["username"]


def issue(plane, folder, name):
    """A client certificate and its key, as PEM."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    run(
        *(find_binary("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
        *("-subj", f"/CN={name}", "-CA", plane.certificate, "-CAkey", plane.key),
        *("-keyout", key, "-out", certificate),
    )
    return certificate.read_text(), key.read_text()


class Plugin:
    def __init__(self, folder):
        self._folder = folder
        self.user = {
            "exec": {
                "apiVersion": "client.authentication.k8s.io/v1",
                "command": sys.executable,
                "args": ["-c", PLUGIN, str(folder)],
                "env": [{"name": "ANSWER", "value": "answer"}],
                "provideClusterInfo": True,
            }
        }

    def will_print(self, **status):
        (self._folder / "answer").write_text(json.dumps(status))

    def runs(self):
        return [json.loads(line) for line in (self._folder / "runs").read_text().splitlines()]


def test_a_certificate_may_be_in_files_or_in_the_kubeconfig(plane, connect, tmp_path):
    certificate, key = (b64encode(pem.encode()).decode() for pem in issue(plane, tmp_path, "ann"))
    inline = {"client-certificate-data": certificate, "client-key-data": key}
    files = {"client-certificate": f"{tmp_path}/ann.crt", "client-key": f"{tmp_path}/ann.key"}
    assert [who(connect(inline)), who(connect(files))] == ["ann", "ann"]


def test_a_kubeconfig_as_kubectl_writes_it_is_read(plane, tmp_path):
    (path := tmp_path / "config").write_text(plane.kubectl("config", "view", "--flatten"))
    with Client.from_kubeconfig(path) as client:
        assert who(client) == "admin"


def test_a_pods_token_is_read_again_once_it_is_refused(plane, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    shutil.copy(plane.certificate, tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text("ours")
    (tmp_path / "token").write_text("spent")
    with Client.in_cluster(folder=tmp_path) as client:
        with pytest.raises(ApiError) as refusal:
            who(client)
        assert (refusal.value.status, refusal.value.reason) == (401, "Unauthorized")
        (tmp_path / "token").write_text(f"{plane.token}\n")
        assert (who(client), client.namespace) == ("admin", "ours")


def test_a_token_file_is_read_again_before_it_is_refused(
    plane, connect, scheduler_kubeconfig, tmp_path, monkeypatch
):
    monkeypatch.setattr("apportion.adapters.kubeapi.kubeconfig.REREAD_SECONDS", 0.1)
    (file := tmp_path / "token").write_text(plane.token)
    client = connect({"tokenFile": str(file)})
    assert who(client) == "admin"
    file.write_text(plane.token_for(NAMESPACE, "apportion"))
    wait_for(lambda: who(client).endswith(":apportion"))


def test_a_plugin_runs_once_for_many_requests_and_again_after_a_401(plane, connect, tmp_path):
    (plugin := Plugin(tmp_path)).will_print(token="revoked")
    client = connect(plugin.user)
    with pytest.raises(ApiError, match="401"):
        who(client)
    plugin.will_print(token=plane.token)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(who, [client] * 40)) == {"admin"}
    assert [each["spec"]["cluster"]["server"] for each in plugin.runs()] == [plane.url] * 3


def test_a_plugins_certificate_is_replaced_when_it_expires(plane, connect, tmp_path):
    client = connect((plugin := Plugin(tmp_path)).user)
    for name in ("ann", "bob"):
        certificate, key = issue(plane, tmp_path, name)
        plugin.will_print(
            clientCertificateData=certificate,
            clientKeyData=key,
            expirationTimestamp=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        )
        wait_for(lambda name=name: who(client) == name)


def test_a_kubeconfig_may_act_as_another_user(plane, connect):
    assert who(connect({"token": plane.token, "as": "ann", "as-groups": ["a", "b"]})) == "ann"


def test_the_servers_certificate_is_checked(plane, connect):
    for cluster in ({"certificate-authority": ""}, {"tls-server-name": "other"}):
        with pytest.raises(UnreachableError, match="not trusted") as failure:
            who(connect(**cluster))
        assert not failure.value.may_have_written
    assert who(connect(**{"tls-server-name": "kubernetes"})) == "admin"
    assert who(connect(**{"certificate-authority": "", "insecure-skip-tls-verify": True}))


def test_a_proxy_is_tunnelled_through(plane, connect):
    with Relay(plane.port, as_proxy=True) as proxy:
        assert who(connect(**{"proxy-url": f"http://a:b@{HOST}:{proxy.port}"})) == "admin"
    assert proxy.tunnels[0].startswith(f"CONNECT {HOST}:{plane.port} ")
    assert "Basic YTpi" in proxy.tunnels[0]


def test_threads_share_a_few_connections_and_get_their_own_answers(cluster, connect, relay):
    client = connect(server=f"https://{HOST}:{relay.port}")

    def create(name):
        return json.loads(client.request("POST", path_of("Pod"), pod(name)))["metadata"]["name"]

    names = [f"p{index}" for index in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(create, names)) == names
    assert relay.connections <= 4


def test_a_write_whose_answer_is_lost_says_so_and_is_not_repeated(cluster, connect, relay):
    who(client := connect(server=f"https://{HOST}:{relay.port}"))
    relay.lose_answers()
    body = pod("") | {"metadata": {"generateName": "once-"}}
    with pytest.raises(UnreachableError, match="in time") as failure:
        client.request("POST", path_of("Pod"), body, timeout=1)
    assert failure.value.may_have_written
    assert len(wait_for(lambda: cluster.list("Pod"))) == 1


def test_a_write_to_a_stopped_server_was_not_made_and_works_after_a_restart(cluster, connect):
    who(client := connect())
    cluster.plane.stop_api_server()
    with pytest.raises(UnreachableError, match="refused") as failure:
        client.request("POST", path_of("Pod"), pod("p"))
    assert not failure.value.may_have_written
    cluster.plane.start_api_server()
    client.request("POST", path_of("Pod"), pod("p"))


def test_a_budgets_429_comes_back_at_once(cluster, kubelet):
    spec = {"minAvailable": 1, "selector": {}}
    cluster.create(
        {"kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec}
        | {"apiVersion": "policy/v1"}
    )
    cluster.create(pod("p", nodeName="n"))
    wait_for(lambda: cluster.get("Pod", "p")["status"]["phase"] == "Running")
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}}
    with pytest.raises(ApiError) as refusal:
        cluster.client.request("POST", path_of("Pod", "p/eviction"), body, timeout=10**6)
    assert (refusal.value.status, refusal.value.causes) == (429, ("DisruptionBudget",))


def test_a_read_only_client_sends_no_write(cluster, connect):
    cluster.create(pod("p"))
    client = connect(read_only=True)
    for method in ("POST", "PUT", "PATCH", "DELETE", "delete"):
        with pytest.raises(ReadOnlyError):
            client.request(method, path_of("Pod", "p"), {})
    assert len(client.list_all(path_of("Pod")).items) == 1


@pytest.mark.parametrize("compacted", [False, True])
def test_a_paged_list_is_of_one_moment(cluster, connect, compacted):
    cluster.create_many(node(f"n{index}") for index in range(7))
    client, pages = connect(), []

    def request(*arguments, send=client.request, **options):
        pages.append(answer := send(*arguments, **options))
        if len(pages) == 1:
            cluster.delete("Node", "n0")
            cluster.create(node("n7"))
            if compacted:
                cluster.plane.compact()
        return answer

    client.request = request
    listed = client.list_all(path_of("Node"), page=2).items
    names = [json.loads(bytes(raw))["metadata"]["name"] for raw in listed]
    assert names == [f"n{index + compacted}" for index in range(7)]
    assert len(pages) == (2 if compacted else 4)
