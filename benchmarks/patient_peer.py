"""Runs peer.py, and asks again when a read meets a connection that was closed for being idle.

The API server closes one after 90 s, and kube-scheduler can take longer than that.
"""

import importlib
import sys
from typing import Any


def main() -> int:
    sys.path.insert(0, sys.argv.pop(1))
    plane = importlib.import_module("control_plane").ControlPlane
    request = plane.request

    def patient(self: object, method: str, *rest: Any) -> Any:
        try:
            return request(self, method, *rest)
        except OSError:
            if method != "GET":
                raise
            return request(self, method, *rest)

    plane.request = patient
    return int(importlib.import_module("peer").main())


if __name__ == "__main__":
    sys.exit(main())
