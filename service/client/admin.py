"""The client, with what only the commands need."""

from collections.abc import Callable
from types import NoneType
from typing import Literal

from apportion.service.client.failover import ServiceError
from apportion.service.client.jobs import Client, route
from apportion.service.wire.nodes import NodeList, NodeView
from apportion.service.wire.policy import (
    PolicyChange,
    PolicyHistory,
    PolicyVersion,
    Rollback,
    Rollout,
)
from apportion.service.wire.tokens import NewToken, TokenList, TokenRequest


class AdminClient(Client):
    def tell_of_delays(self, tell: Callable[[ServiceError], None]) -> None:
        self._servers.on_delay = tell

    def nodes(self) -> NodeList:
        return self._call("GET", route("nodes"), NodeList)

    def mark_node(self, name: str, verb: Literal["cordon", "uncordon", "drain"]) -> NodeView:
        return self._call("POST", route("nodes", name, verb), NodeView)

    def remove_node(self, name: str) -> None:
        self._call("DELETE", route("nodes", name), NoneType, repeatable=False)

    def policy(self, version: int | None = None) -> PolicyVersion:
        return self._call("GET", route("policy", version=version), PolicyVersion)

    def policy_history(self) -> PolicyHistory:
        return self._call("GET", route("policy", "versions"), PolicyHistory)

    def apply_policy(self, change: PolicyChange) -> Rollout:
        held = 2 * change.time_limit
        return self._call("POST", route("policy"), Rollout, change, held=held, repeatable=False)

    def roll_back(self, rollback: Rollback) -> Rollout:
        return self._call("POST", route("policy", "rollback"), Rollout, rollback, repeatable=False)

    def create_token(self, request: TokenRequest) -> NewToken:
        return self._call("POST", route("tokens"), NewToken, request, repeatable=False)

    def tokens(self) -> TokenList:
        return self._call("GET", route("tokens"), TokenList)

    def revoke_token(self, token_id: str) -> None:
        self._call("DELETE", route("tokens", token_id), NoneType, repeatable=False)
