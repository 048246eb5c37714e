"""A request that is refused, and the status that each reason has."""

from apportion.service.wire.common import Problem, Reason

STATUS: dict[Reason, int] = {
    "invalid": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "node_taken": 409,
    "too_large": 413,
    "unfit": 422,
    "max_pending": 429,
    "submit_rate": 429,
    "request_rate": 429,
    "busy": 429,
    "internal": 500,
    "standby": 503,
    "unavailable": 503,
}


class RequestError(Exception):
    def __init__(self, reason: Reason, message: str, retry_after: int | None = None) -> None:
        super().__init__(reason, message, retry_after)
        if STATUS[reason] in (429, 503):
            retry_after = max(1, retry_after or 0)
        self.problem = Problem(reason=reason, message=message, retry_after=retry_after)


def check_name(field: str, name: str) -> None:
    """Such a name can be one part of a path, and of a task's name."""
    if "/" in name or name in (".", "..") or not name.isprintable() or name != name.strip():
        rule = "use printable characters, with no slash and no space at either end"
        rule = "a path would take it for a folder" if name in (".", "..") else rule
        raise RequestError("invalid", f"{field}: {name!r} is not a name; {rule}")
