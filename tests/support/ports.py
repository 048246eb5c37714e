"""Ports on loopback that stay a test's own while other tests run beside it."""

import socket
from collections import deque

_MOST_HELD = 100
_held = deque()


def reserve_port(port=0):
    """Nothing listens there, and nobody is given it. A server with SO_REUSEADDR can bind it."""
    _held.append(holder := socket.socket())
    if len(_held) > _MOST_HELD:
        _held.popleft().close()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", port))
    return holder.getsockname()[1]
