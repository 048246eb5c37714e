"""Any text as Markdown that only shows it.

Escapes would not do: GitHub makes links, mentions and emoji of the text that they leave. It makes
none in code, so each word that is not plain is written as code.
"""

import re
from collections.abc import Iterable

from apportion.cli.terminal.streams import printable

_WORD = re.compile(r"(\(?)(?:`([^`]+)`|(\S+?))((?:'s)?[.,;:?)]{0,3})(?: +|$)")
_PLAIN = re.compile(r"(?!www\.|gh-\d)[^\W_]+(?:[-_.,/'][^\W_]+)*%?", re.IGNORECASE)
_LIST_MARK = re.compile(r"^(\d+)(?=[.)])")


def prose(text: str) -> str:
    """What the text has in backticks stays code."""
    words = (
        f"{before}{word if _PLAIN.fullmatch(word) else code(quoted or word)}{after}"
        for before, quoted, word, after in _WORD.findall(printable(text))
    )
    return _LIST_MARK.sub(r"\1\\", " ".join(words))


def cell(text: str) -> str:
    return prose(text).replace("|", r"\|")


def code(text: str) -> str:
    ticks, padding = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{padding}{printable(text)}{padding}{ticks}"


def fenced(lines: Iterable[str], language: str) -> str:
    text = "\n".join(map(printable, lines))
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
