"""An Endpoint from a kubeconfig file, or from what a pod is given."""

import os
import ssl
import time
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import msgspec

from apportion.adapters.fields import show
from apportion.adapters.kubeapi import kubeconfig_format as form
from apportion.adapters.kubeapi.credentials import REREAD_SECONDS, Credential, Credentials, Plugin
from apportion.adapters.kubeapi.endpoint import Endpoint
from apportion.adapters.kubeapi.errors import UnreachableError
from apportion.adapters.source import Source, read_chunks, source_name
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MOST_BYTES = 16 * 2**20

_Named = TypeVar("_Named", bound=form.Named)


def read_kubeconfig(path: Source, context: str | None) -> Endpoint:
    name = source_name(path)
    with closing(read_chunks(path, MOST_BYTES)) as chunks:
        trees = [document.value for document in read_yaml(chunks, name)]
    try:
        config = msgspec.convert(_bare(trees[0] if trees else {}), form.File, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(name, f"is not a kubeconfig: {error}") from None
    if not config.contexts:
        raise InputError(name, "is not a kubeconfig, or has no contexts")
    if not (wanted := config.current_context if context is None else context):
        raise InputError(name, "has no current-context", fix="name one with --context")
    chosen = _find(name, "context", wanted, config.contexts).context
    cluster = _find(name, "cluster", chosen.cluster, config.clusters).cluster
    user = _find(name, "user", chosen.user, config.users).user if chosen.user else form.User()
    return _Builder(name, Path(path).absolute().parent).endpoint(cluster, user, chosen.namespace)


def read_service_account(folder: Path) -> Endpoint:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        cause = "this is not a pod: KUBERNETES_SERVICE_HOST and _PORT are not set"
        raise InputError("", cause, fix="name a file with --kubeconfig")
    builder = _Builder("the pod's service account", folder)
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = form.Cluster(server=server, certificate_authority="ca.crt")
    namespace = builder.read("namespace", "namespace").decode(errors="replace").strip()
    return builder.endpoint(cluster, form.User(token_file="token"), namespace)._replace(proxy=None)


def _bare(tree: Any) -> Any:
    """In built-in types, and without the nulls that kubectl writes for what is absent."""
    if isinstance(tree, dict):
        return {str(key): _bare(value) for key, value in tree.items() if value is not None}
    if isinstance(tree, list):
        return [_bare(item) for item in tree]
    return str(tree) if isinstance(tree, str) else tree


def _find(file: str, what: str, name: str, entries: Sequence[_Named]) -> _Named:
    for entry in entries:
        if entry.name == name:
            return entry
    known = ", ".join(show(entry.name) for entry in entries[:10])
    fix = f"use one of {known}" if known else ""
    raise InputError(file, f"has no {what} {show(name)}", fix=fix)


class _Builder:
    def __init__(self, file: str, folder: Path) -> None:
        self._file, self._folder = file, folder

    def endpoint(self, cluster: form.Cluster, user: form.User, namespace: str) -> Endpoint:
        url = self._url("server", cluster.server, "https", "http")
        authority = self._secret(
            "certificate-authority",
            cluster.certificate_authority_data,
            cluster.certificate_authority,
        ).decode("ascii", errors="ignore")
        if authority and cluster.insecure_skip_tls_verify:
            cause = "cannot go with a certificate authority"
            raise InputError(self._file, cause, field="insecure-skip-tls-verify", fix="drop one")
        # As kubectl does, keep secrets off a connection without TLS.
        fetch = self._fetcher(user, cluster, authority) if url.scheme == "https" else Credential
        endpoint = Endpoint(
            url,
            Credentials(fetch),
            namespace or "default",
            authority or None,
            cluster.insecure_skip_tls_verify,
            cluster.tls_server_name,
            self._proxy(cluster, url),
            self._impersonation(user),
        )
        try:
            endpoint.tls(Credential())
        except ssl.SSLError:
            cause = "holds no certificate in PEM"
            raise InputError(self._file, cause, field="certificate-authority") from None
        return endpoint

    def read(self, field: str, path: str) -> bytes:
        try:
            with closing(read_chunks(self._folder / path, MOST_BYTES)) as chunks:
                return b"".join(chunks)
        except InputError as error:
            raise InputError(self._file, f"{error.file} {error.cause}", field=field) from None

    def _secret(self, field: str, data: str, path: str) -> bytes:
        if not data:
            return self.read(field, path) if path else b""
        try:
            return b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise InputError(self._file, "is not base64", field=f"{field}-data") from None

    def _url(self, field: str, text: str, *schemes: str) -> SplitResult:
        with suppress(ValueError):
            url = urlsplit((text if "://" in text else f"{schemes[0]}://{text}").rstrip("/"))
            plain = text.isascii() and text.isprintable() and " " not in text
            if plain and url.scheme in schemes and url.hostname and url.port != 0:
                return url
        raise InputError(self._file, f"is not an {' or '.join(schemes)} address", field=field)

    def _proxy(self, cluster: form.Cluster, url: SplitResult) -> SplitResult | None:
        if cluster.proxy_url:
            return self._url("proxy-url", cluster.proxy_url, "http")
        host, proxy = url.hostname or "", getproxies().get("https")
        with suppress(ValueError):
            if host == "localhost" or ip_address(host).is_loopback:
                return None
        if not proxy or url.scheme == "http" or proxy_bypass(host):
            return None
        return self._url("HTTPS_PROXY", proxy, "http")

    def _impersonation(self, user: form.User) -> tuple[tuple[str, str], ...]:
        headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
        headers += [("Impersonate-Group", group) for group in user.as_groups]
        if not all(value.isascii() and value.isprintable() for _, value in headers):
            raise InputError(self._file, "holds characters that no header can carry", field="as")
        return tuple((name, value) for name, value in headers if value)

    def _fetcher(
        self, user: form.User, cluster: form.Cluster, authority: str
    ) -> Callable[[], Credential]:
        for field, used in user.unsupported():
            if used:
                fix = "use a token, a client certificate or an exec plugin"
                raise InputError(self._file, "is not supported", field=field, fix=fix)
        stored = self._stored(user)  # Read now, so that a slip is reported as bad input.
        if user.exec is not None and not (stored.token or stored.certificate):
            return self._plugin(user.exec, cluster.for_plugin(authority))

        def reread() -> Credential:
            try:
                return self._stored(user)
            except InputError as error:
                raise UnreachableError(str(error).removesuffix(".")) from None

        return reread

    def _stored(self, user: form.User) -> Credential:
        token = user.token
        if user.token_file:
            token = self.read("tokenFile", user.token_file).decode(errors="replace")
        certificate = self._secret(
            "client-certificate", user.client_certificate_data, user.client_certificate
        )
        key = self._secret("client-key", user.client_key_data, user.client_key)
        return Credential(token, certificate, key, time.time() + REREAD_SECONDS)

    def _plugin(self, plugin: form.Exec, cluster: dict[str, object]) -> Plugin:
        command = str(self._folder / plugin.command) if os.sep in plugin.command else plugin.command
        return Plugin(
            [command, *plugin.args],
            {each.name: each.value for each in plugin.env},
            plugin.api_version,
            plugin.interactive_mode != "Never",
            cluster if plugin.provide_cluster_info else None,
            plugin.install_hint,
        )
