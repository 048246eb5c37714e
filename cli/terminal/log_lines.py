"""The log of a command that keeps running."""

import logging

from apportion.cli.terminal.streams import printable


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        """A traceback keeps its lines, but its message may quote the input too."""
        return "\n".join(map(printable, super().format(record).split("\n")))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("apportion").setLevel(logging.INFO)
