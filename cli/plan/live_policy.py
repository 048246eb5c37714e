"""The policy that `apportion kube` has in force on a live cluster."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.policy.load import parse_policy
from apportion.cli.process import surviving_broken_connections
from apportion.service.kube.policies import is_given
from apportion.service.kube.stored_state import Store
from apportion.service.kube.writes import STATE_NAME, ApiWriter
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy

_USUAL_NAMESPACE = "apportion-system"
_FENCE = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/apportion-fence"


class LivePolicy(NamedTuple):
    policy: Policy
    origin: str  # Which it is, or why there is none.
    is_doubtful: bool = False  # None is used, though one may be in force.


class _Parameter(Struct):
    namespace: str = ""


class _Spec(Struct, rename="camel"):
    param_ref: _Parameter = msgspec.field(default_factory=_Parameter)


class _Binding(Struct):
    spec: _Spec


def read_live_policy(kubeconfig: str, context: str | None) -> LivePolicy:
    """Raises InputError if the server fails, as a second try could give another plan."""
    with (
        surviving_broken_connections(),
        Client.from_kubeconfig(kubeconfig, context, read_only=True) as client,
    ):
        try:
            return _read(client)
        except (KubeError, msgspec.DecodeError) as error:
            cause = f"the policy in force cannot be read ({error})"
            raise InputError(kubeconfig, cause, fix="try again, or give --policy") from None


def _read(client: Client) -> LivePolicy:
    namespace = _namespace(client)
    looked_in = namespace or _USUAL_NAMESPACE
    place = f"ConfigMap {looked_in}/{STATE_NAME}"
    try:
        text = Store(client, ApiWriter(client, looked_in, 0), looked_in).load().policy
        policy = Policy() if text is None else parse_policy(text)
    except ApiError as error:
        if error.status != 403:
            raise
        return _none(f"this user may not get {place}, where `apportion kube` stores its own")
    except InputError as error:  # Its fix is for those who run the scheduler.
        return _none(f"{place} cannot be read: {error.cause}")
    if text is None:
        return _none(f"none is stored in {place}", is_doubtful=namespace is None)
    if not is_given(text, policy):
        return _none("`apportion kube` has been given none", is_doubtful=False)
    return LivePolicy(policy, f"the one that `apportion kube` stored in {place}")


def _namespace(client: Client) -> str | None:
    """apportion's, or None if the user may not know it.

    A search for the state by its name would also find one that a tenant has made. Only an
    administrator can make the fence's binding.
    """
    try:
        binding = msgspec.json.decode(client.request("GET", _FENCE), type=_Binding)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None if error.status == 403 else _USUAL_NAMESPACE
    return binding.spec.param_ref.namespace or _USUAL_NAMESPACE


def _none(why: str, *, is_doubtful: bool = True) -> LivePolicy:
    origin = f"none, so no guarantees or limits: {why}" + " (see --policy)" * is_doubtful
    return LivePolicy(Policy(), origin, is_doubtful)
