"""The parts of a kubeconfig file that are read."""

from base64 import b64encode
from typing import Any

from msgspec import Struct, field

_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class Named(Struct):
    name: str


class Extension(Named):
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Extension, ...] = ()

    def for_plugin(self, authority: str) -> dict[str, object]:
        configs = [each.extension for each in self.extensions if each.name == _PLUGIN_EXTENSION]
        told = {
            "server": self.server,
            "certificate-authority-data": b64encode(authority.encode()).decode(),
            "insecure-skip-tls-verify": self.insecure_skip_tls_verify,
            "tls-server-name": self.tls_server_name,
            "proxy-url": self.proxy_url,
            "config": configs[0] if configs else None,
        }
        return {key: value for key, value in told.items() if value}


class Variable(Named):
    value: str = ""


class Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: Any = None
    auth_provider: Any = None
    username: str = ""

    def unsupported(self) -> list[tuple[str, object]]:
        has_other = self.token or self.client_certificate or self.client_certificate_data
        return [
            ("auth-provider", self.auth_provider),
            ("as-user-extra", self.as_user_extra),
            ("username", self.username and not has_other),
        ]


class Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class NamedCluster(Named):
    cluster: Cluster = field(default_factory=Cluster)


class NamedUser(Named):
    user: User = field(default_factory=User)


class NamedContext(Named):
    context: Context = field(default_factory=Context)


class File(Struct, rename="kebab"):
    clusters: tuple[NamedCluster, ...] = ()
    users: tuple[NamedUser, ...] = ()
    contexts: tuple[NamedContext, ...] = ()
    current_context: str = ""
