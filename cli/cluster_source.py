"""Where `plan` and `verify` get their cluster: from files, from a live one, or from both."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from apportion.cli.options import STDIN
from apportion.cli.process import surviving_broken_connections
from apportion.spec.errors import InputError

if TYPE_CHECKING:
    from apportion.spec.model.cluster import Cluster

Kubeconfig = Annotated[
    str | None, Option(metavar="FILE", help="Read a live cluster. Any files are added to it.")
]
Context = Annotated[
    str | None, Option(metavar="NAME", help="The kubeconfig's context. [default: its current one]")
]


class ClusterSource(NamedTuple):
    files: Sequence[str]
    kubeconfig: str | None
    context: str | None

    def check(self, verb: str, how_to_give_files: str) -> None:
        if self.kubeconfig is None and self.context is not None:
            raise InputError("", "needs --kubeconfig", field="--context")
        if self.kubeconfig is None and not self.files:
            fix = f"name {how_to_give_files}, or --kubeconfig FILE"
            raise InputError("", f"there is no cluster to {verb}", fix=fix)
        if self.kubeconfig in ("", STDIN):
            raise InputError("", "needs the name of a file", field="--kubeconfig")

    @property
    def may_prompt(self) -> bool:
        """kubectl or a credential plugin may ask for a password, which a spinner would erase."""
        return STDIN in self.files or self.kubeconfig is not None

    def read(self) -> "Cluster":
        if self.kubeconfig is None:
            from apportion.adapters.kubernetes import load_cluster

            return load_cluster(self.files)
        from apportion.adapters.kubeapi.snapshot import read_live_cluster

        with surviving_broken_connections():
            return read_live_cluster(self.kubeconfig, self.context, self.files)
