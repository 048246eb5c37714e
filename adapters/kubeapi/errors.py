"""How a request fails."""

import ssl
from http.client import HTTPException

import msgspec

from apportion.adapters.fields import printable

NETWORK_ERRORS = (OSError, HTTPException, UnicodeError)
_MOST_QUOTED = 500


class KubeError(Exception):
    """A request did not succeed."""


class ReadOnlyError(KubeError):
    """A read-only client was asked to write. Nothing was sent."""


class UnreachableError(KubeError):
    """No answer came. With `may_have_written`, only a later read tells whether a write was made."""

    def __init__(self, message: str, *, may_have_written: bool = False) -> None:
        super().__init__(printable(message))
        self.may_have_written = may_have_written


def unreachable(address: str, error: Exception, sent: str = "GET") -> UnreachableError:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
    elif isinstance(error, TimeoutError):
        cause = "it did not answer in time"
    else:
        cause = getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__
    return UnreachableError(f"cannot reach {address}: {cause}", may_have_written=sent != "GET")


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


class ApiError(KubeError):
    """The server answered with a failure. `causes` are codes, such as `DisruptionBudget`."""

    def __init__(
        self, status: int, reason: str = "", message: str = "", causes: tuple[str, ...] = ()
    ) -> None:
        self.status, self.reason, self.message, self.causes = status, reason, message, causes
        super().__init__(printable(f"{status} {reason}".strip() + f": {message[:_MOST_QUOTED]}"))

    @property
    def may_have_written(self) -> bool:
        """A server or gateway that gives up waiting does not undo the write."""
        return self.status >= 500

    @property
    def is_unavailable(self) -> bool:
        """As is a version whose conversion webhook is down: 429 while its cache cannot fill."""
        return self.status >= 500 or self.status == 429

    @classmethod
    def from_answer(cls, body: bytes | msgspec.Raw, status: int = 0) -> "ApiError":
        """Reads a Status, or quotes whatever a proxy said instead."""
        try:
            found = msgspec.json.decode(body, type=_Status)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return cls(status, "", bytes(body)[:_MOST_QUOTED].decode(errors="replace").strip())
        causes = tuple(cause.reason for cause in found.details.causes) if found.details else ()
        return cls(status or found.code, found.reason, found.message, causes)
