"""Long computations, each in a process of its own, where they cannot slow a heartbeat."""

import asyncio
import multiprocessing
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from apportion.service.children import start_deaf_to_ctrl_c
from apportion.service.server.errors import RequestError
from apportion.spec.errors import InputError

MOST_AT_ONCE = 2

_Answer = TypeVar("_Answer")
_context = multiprocessing.get_context("forkserver")


class Workers:
    def __init__(self, *modules: str) -> None:
        """The `modules` are imported once, and not for each computation."""
        _context.set_forkserver_preload([__name__, *modules])
        self._free = MOST_AT_ONCE
        self._stopped = threading.Event()

    async def run(self, seconds: float, work: Callable[..., _Answer], *arguments: Any) -> _Answer:
        if not self._free:
            raise RequestError("busy", f"{MOST_AT_ONCE} such computations are under way", 2)
        self._free -= 1
        try:
            answer: _Answer = await asyncio.to_thread(
                _in_a_process, seconds, work, arguments, self._stopped
            )
        finally:
            self._free += 1
        return answer

    def stop(self) -> None:
        self._stopped.set()
        for process in multiprocessing.active_children():
            process.kill()


def _in_a_process(
    seconds: float, work: Callable[..., Any], arguments: tuple[Any, ...], stopped: threading.Event
) -> Any:
    receiver, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=_work, args=(sender, work, arguments), daemon=True)
    with receiver:
        with sender:
            start_deaf_to_ctrl_c(process)
        try:
            if stopped.is_set():
                raise EOFError
            if not receiver.poll(seconds):
                raise RequestError("too_large", f"the work was stopped after {seconds:.0f} s")
            answer = receiver.recv()
        except EOFError:
            if stopped.is_set():
                raise RequestError("unavailable", "the server is stopping") from None
            raise RequestError(
                "internal", "the work failed; the server's log may say why"
            ) from None
        finally:
            process.kill()
            process.join()
    if isinstance(answer, RequestError):
        raise answer
    return answer


def _work(sender: Connection, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    with suppress(OSError):
        os.nice(10)
    try:
        sender.send(work(*arguments))
    except InputError as error:
        sender.send(RequestError("invalid", str(error)))
    except RequestError as error:
        sender.send(error)


def _end_with_the_server() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
