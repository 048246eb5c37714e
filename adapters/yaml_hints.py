"""What editors, web pages and templates leave in YAML, and how to mend it."""

import re

_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000]"
PASTED_KEY = re.compile(rf"^[\u2018-\u201f]|^-?{_ODD_SPACE}|{_ODD_SPACE}$|:{_ODD_SPACE}")
PASTED_FIX = "retype the no-break spaces or curly quotes that came with pasted text"
_HINTS = (
    (re.compile(rf"(?:^ *-?|:){_ODD_SPACE}", re.MULTILINE), PASTED_FIX),
    (re.compile(r"^```", re.MULTILINE), "remove the lines of backquotes"),
    (re.compile(r"^ *\t", re.MULTILINE), "indent with spaces, not tabs"),
    (re.compile(r"\{\{[- .]"), "if this is a template, render it first"),
    (re.compile(r"^\s*(?://|/\*)", re.MULTILINE), "begin a comment with #"),
)


def hint(start: bytes, line: int | None) -> str:
    """A likely fix for that line or the one before, if the start of the file reaches them."""
    lines = start.split(b"\n", line)[max(0, line - 2) : line] if line else []
    text = b"\n".join(each[:1000] for each in lines).decode(errors="replace")
    return next((fix for pattern, fix in _HINTS if pattern.search(text)), "")
