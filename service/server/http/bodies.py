"""A request's body and query as their types, or a refusal."""

import asyncio
import re
from itertools import accumulate
from typing import Any, TypeVar, cast, get_origin, get_type_hints

import msgspec
from starlette.requests import ClientDisconnect, Request

from apportion.service.server.errors import RequestError

MOST_DEPTH = 64
SECONDS_TO_SEND = 30

_Value = TypeVar("_Value")
_TEXT = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


async def read(request: Request, most: int) -> bytes:
    too_large = RequestError("too_large", f"the body is larger than the limit of {most:,} bytes")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(SECONDS_TO_SEND):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise RequestError("invalid", f"the body did not come within {SECONDS_TO_SEND} s") from None
    return bytes(body)


def decode(body: bytes, kind: type[_Value]) -> _Value:
    if body.count(b"[") + body.count(b"{") > MOST_DEPTH:
        steps = (
            1 if each in b"[{" else -1
            for each in _TEXT.sub(b"", body).translate(None, _NOT_BRACKETS)
        )
        if any(depth > MOST_DEPTH for depth in accumulate(steps)):
            raise RequestError("invalid", f"the body is nested more than {MOST_DEPTH} deep")
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RequestError("invalid", f"the body is not valid: {str(error)[:500]}") from None


def decode_query(request: Request, kind: type[_Value]) -> _Value:
    given: dict[str, Any] = {}
    hints = get_type_hints(kind) if request.query_params else {}
    for key in request.query_params:
        values = request.query_params.getlist(key)
        repeatable = get_origin(hints.get(key)) is tuple
        if values[1:] and not repeatable:
            raise RequestError("invalid", f"the query gives {key[:100]!r} more than once")
        given[key] = values if repeatable else values[0]
    try:
        query: Any = msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise RequestError("invalid", f"the query is not valid: {str(error)[:500]}") from None
    # msgspec reads `null` as no value, so that `run=null` would cancel the latest run.
    for key, name in zip(query.__struct_encode_fields__, query.__struct_fields__, strict=True):
        if key in given and getattr(query, name) is None:
            raise RequestError("invalid", f"the query gives {key!r} as null; leave it out")
    return cast(_Value, query)
