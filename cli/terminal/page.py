"""Text laid out for people. All of it is made printable here, and none is read as markup.

Not with rich's tables, which split or cut a long name to make it fit.
"""

import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from rich.cells import cell_len
from rich.style import Style

from apportion.cli.terminal.streams import is_terminal, printable, takes_colour

_INDENT = 2
_GAP = 2
_WIDEST_PROSE = 100
_PIPED_WIDTH = 80


class Span(NamedTuple):
    text: str
    style: str = ""


class Column(NamedTuple):
    title: str
    numeric: bool = False


@dataclass(kw_only=True)
class Page:
    """Words are never cut or split, so that any name can be copied whole."""

    terminal_width: int | None = None  # None: a pipe or file, which gets one line for each row.
    colour: bool = False
    everything: bool = False
    _lines: list[str] = field(default_factory=list, init=False)

    @classmethod
    def for_stdout(cls, *, everything: bool) -> Self:
        width = shutil.get_terminal_size().columns if is_terminal(sys.stdout) else None
        return cls(terminal_width=width, colour=takes_colour(sys.stdout), everything=everything)

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def most(self, usual: int) -> int:
        """How many items of a list to show."""
        return sys.maxsize if self.everything else usual

    def blank(self) -> None:
        if self._lines:
            self._lines.append("")

    def heading(self, text: str) -> None:
        self.blank()
        self.paragraph(Span(text, "bold"), depth=0)

    def paragraph(self, *parts: str | Span, label: str | Span = "", depth: int = 1) -> None:
        """The parts, wrapped, and hanging to the right of the label."""
        label = _clean(label)
        margin = depth * _INDENT + cell_len(label.text)
        room = min(self.terminal_width or _PIPED_WIDTH, _WIDEST_PROSE) - margin
        lead = " " * (depth * _INDENT) + self._paint(label)
        for words in _wrap(map(_clean, parts), room):
            self._lines.append(lead + " ".join(map(self._paint, words)))
            lead = " " * margin

    def command(self, text: str, label: str = "") -> None:
        """On one line, however long, so that it can be pasted."""
        self._lines.append(" " * _INDENT + _clean(label + text).text)

    def verbatim(self, lines: Iterable[str], depth: int = 0) -> None:
        self._lines += (" " * depth * _INDENT + _clean(line).text for line in lines)

    def not_shown(self, what: str) -> None:
        self.paragraph(Span(f"Not shown: {what}; see --all or --output json.", "dim"))

    def table(self, columns: Sequence[Column], rows: Iterable[Sequence[str | Span]]) -> None:
        """Empty columns are left out; those that pass the terminal's edge fold to a next line."""
        body = [[_clean(cell) for cell in row] for row in rows]
        grid = [[Span(column.title, "dim") for column in columns], *body]
        widths = {
            index: max(cell_len(row[index].text) for row in grid)
            for index in range(len(columns))
            if any(row[index].text for row in body)
        }
        folds = self._fold(widths)
        for row in grid:
            for margin, indices in folds:
                cells = (self._pad(row[i], widths[i], columns[i].numeric) for i in indices)
                if line := (" " * _GAP).join(cells).rstrip():
                    self._lines.append(" " * margin + line)

    def _fold(self, widths: dict[int, int]) -> list[tuple[int, list[int]]]:
        """For each line of a row, its margin and its columns."""
        folds: list[tuple[int, list[int]]] = []
        edge = 0
        for index, width in widths.items():
            if not folds or edge + width > (self.terminal_width or sys.maxsize):
                edge = 3 * _INDENT if folds else _INDENT
                folds.append((edge, []))
            folds[-1][1].append(index)
            edge += width + _GAP
        return folds

    def _pad(self, cell: Span, width: int, numeric: bool) -> str:
        padding = " " * (width - cell_len(cell.text))
        return padding + self._paint(cell) if numeric else self._paint(cell) + padding

    def _paint(self, span: Span) -> str:
        return Style.parse(span.style).render(span.text) if self.colour else span.text


def _clean(part: str | Span) -> Span:
    text, style = Span(part) if isinstance(part, str) else part
    # Escaped before it is measured, so that columns line up in any encoding.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return Span(printable(text).encode(encoding, "backslashreplace").decode(encoding), style)


def _wrap(spans: Iterable[Span], room: int) -> list[list[Span]]:
    lines: list[list[Span]] = [[]]
    used = 0
    for text, style in spans:
        for word in text.split():
            if lines[-1] and used + cell_len(word) > room:
                lines.append([])
                used = 0
            line = lines[-1]
            if line and line[-1].style == style:
                line[-1] = Span(f"{line[-1].text} {word}", style)
            else:
                line.append(Span(word, style))
            used += cell_len(word) + 1
    return lines
