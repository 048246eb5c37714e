"""A real control plane on loopback, with no kubelets, that is thrown away afterwards."""

import ctypes
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from apportion.adapters.kubeapi import Client, KubeError
from support.paths import ROOT

HOST = "127.0.0.1"
CONTROLLERS = (
    "deployment,replicaset,statefulset,job,disruption,resourcequota,persistentvolume-binder"
)
_SET_PARENT_DEATH_SIGNAL = 1


def find_binary(name):
    installed = (ROOT / ".kube-bin/bin", ROOT / ".kube-bin/usr/bin")
    folders = [os.environ.get("APPORTION_KUBE_BIN"), *installed, os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(str(each) for each in folders if each))
    if found is None:
        raise RuntimeError(f"{name} is not in APPORTION_KUBE_BIN or on PATH: run make test-kube")
    return found


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def wait_for(condition, what="", seconds=90):
    """Returns the condition's first true value."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what or condition}")
        time.sleep(pause := min(pause * 1.5, 0.25))
    return value


class ControlPlane:
    """etcd and kube-apiserver, with RBAC. `client` and `kubeconfig` are an administrator's."""

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="apportion-kube-"))
        self.client, self._processes = None, {}
        # A child dies with the thread that started it, so one lasting thread starts them all.
        self._starter = ThreadPoolExecutor(1)
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self.stop(name)
        if self.client is not None:
            self.client.close()
        self._starter.shutdown()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, name, *flags):
        """Starts one of the control plane's programs, unless it runs already."""
        if name in self._processes:
            return
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = self._starter.submit(
                subprocess.Popen,
                [find_binary(name), *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=_dying_with_parent(),
            ).result()

    def stop(self, name):
        if process := self._processes.pop(name, None):
            process.kill()
            process.wait()

    def pid(self, name):
        return self._processes[name].pid

    def start_api_server(self):
        """Does nothing but wait if it is running."""
        self.start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--client-ca-file={self.certificate}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            # Each waits for a kubelet or a controller that does not run here.
            "--disable-admission-plugins="
            "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            "--feature-gates=WatchList=false",  # It needs a newer etcd than conda-forge's.
        )
        wait_for(self._is_ready, "kube-apiserver", 180)

    def stop_api_server(self):
        self.stop("kube-apiserver")

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def compact(self):
        """Drops all history, so that a watch from any earlier version meets 410.

        The API server keeps recent history too, so this restarts it.
        """
        self.stop_api_server()
        written = json.loads(self._etcdctl("put", "/compacted", "now", "--write-out=json"))
        self._etcdctl("compact", str(written["header"]["revision"]), "--physical")
        self.start_api_server()

    def start_controller_manager(self, controllers=CONTROLLERS):
        self.start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={controllers}",
            f"--flex-volume-plugin-dir={self.folder / 'volumes'}",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def start_scheduler(self, **settings):
        """Starts kube-scheduler, unthrottled. `settings` go in its configuration."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
            **settings,
        }
        (path := self.folder / "scheduler.json").write_text(json.dumps(config))
        self.start("kube-scheduler", f"--config={path}", "--secure-port=0")

    def kubectl(self, *arguments, stdin=None):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'cache'}"]
        return run(find_binary("kubectl"), *flags, *arguments, stdin=stdin)

    def write_kubeconfig(self, user, namespace="default", **cluster):
        """`user` is a kubeconfig's entry, such as {"token": ...}."""
        cluster = {"server": self.url, "certificate-authority": str(self.certificate), **cluster}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (path := self.folder / f"kubeconfig-{secrets.token_hex(4)}").write_text(json.dumps(config))
        return path

    def token_for(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        answer = self.client.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return json.loads(answer)["status"]["token"]

    def kubeconfig_for(self, namespace, account):
        return self.write_kubeconfig({"token": self.token_for(namespace, account)}, namespace)

    def _boot(self):
        self.port, client_port, peer_port = free_ports(3)
        self.url, self.token = f"https://{HOST}:{self.port}", secrets.token_hex(16)
        self.certificate, self.key = self.folder / "tls.crt", self.folder / "tls.key"
        run(
            *(find_binary("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
            *("-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST},DNS:kubernetes"),
            *("-out", self.certificate, "-keyout", self.key),
        )
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig({"token": self.token})
        self.client = Client.from_kubeconfig(self.kubeconfig)
        self._etcd, peer = f"http://{HOST}:{client_port}", f"http://{HOST}:{peer_port}"
        self.start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        self.start_api_server()

    def _etcdctl(self, *arguments):
        flags = [f"--endpoints={self._etcd}", "--command-timeout=60s", "--dial-timeout=60s"]
        return run(find_binary("etcdctl"), *flags, *arguments)

    def _is_ready(self):
        for name in ("etcd", "kube-apiserver"):
            if (status := self._processes[name].poll()) is not None:
                log = (self.folder / f"{name}.log").read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{name} ended with status {status}:\n{log}")
        try:
            self.client.request("GET", "/readyz", timeout=5)
            return self.client.request("GET", "/api/v1/namespaces/default", timeout=5)
        except KubeError:
            return False


def _dying_with_parent():
    """So that even a test run that is killed leaves nothing running."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=180)
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed: {done.stderr}{done.stdout}")
    return done.stdout
