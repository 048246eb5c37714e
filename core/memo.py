"""Results that a higher layer works out once, and that their subject keeps."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Protocol, TypeVar


class HasMemo(Protocol):
    @property
    def memo(self) -> dict[object, Any]: ...


_Subject = TypeVar("_Subject", bound=HasMemo)
_Result = TypeVar("_Result")


def memoized(function: Callable[[_Subject], _Result]) -> Callable[[_Subject], _Result]:
    @wraps(function)
    def once(subject: _Subject) -> _Result:
        if function not in subject.memo:
            subject.memo[function] = function(subject)
        result: _Result = subject.memo[function]
        return result

    return once
