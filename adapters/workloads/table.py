"""Delimited text as spreadsheets save it: its encoding, its header and its rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from msgspec import Struct

from apportion.adapters.fields import FieldError, printable, show
from apportion.adapters.source import Source, read_chunks, source_name, too_large
from apportion.adapters.workloads.limits import (
    MOST_BYTES,
    MOST_COLUMNS,
    MOST_LINE_CHARACTERS,
    MOST_LINES,
    MOST_LINES_ABOVE_HEADER,
)
from apportion.spec.errors import InputError
from apportion.spec.output.units import show_count

_Value = TypeVar("_Value")

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=([,;\t|])"?[,;\t]*', re.IGNORECASE)
_LONGEST_HEADER = 2**16


def read_text(source: Source) -> str:
    try:
        with closing(read_chunks(source, MOST_BYTES)) as chunks:
            return decode(b"".join(chunks))
    except InputError as error:
        if not error.cause.startswith("is binary data"):
            raise
        fix = "if it is a spreadsheet, save it as CSV"
        raise InputError(source_name(source), "is binary data, not text", fix=fix) from None


def decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        # What Excel writes. Its five unassigned bytes become surrogates, which no name may hold.
        return data.decode("cp1252", errors="surrogateescape")


def column_key(title: str) -> str:
    return re.sub(r"[-\s]+", "_", title.strip().lower())


class Row(Struct):
    line: int
    cells: dict[str, str]  # By column key.

    def read(self, key: str, parse: Callable[[str], _Value]) -> _Value:
        """A column that the table lacks reads as an empty cell."""
        try:
            return parse(self.cells.get(key, ""))
        except FieldError as error:
            raise error.under(key) from None


class Table(Struct, frozen=True):
    source: str
    line: int  # The header's.
    separator: str
    titles: list[str]  # As written; some may be empty.
    body: str
    notes: tuple[str, ...]

    @property
    def keys(self) -> list[str]:
        return [column_key(title) for title in self.titles]

    def fault(self, cause: str, fix: str = "") -> InputError:
        return InputError(self.source, cause, line=self.line, fix=fix)

    def require(self, keys: Sequence[str], fix: str) -> None:
        if missing := [key for key in keys if key not in self.keys]:
            raise self.fault(f"the header has no column {' and no '.join(missing)}", fix)

    def rows(self) -> Iterator[Row]:
        keys = self.keys
        # An untitled first column is a data frame's index.
        untitled = [index for index, key in enumerate(keys) if index and not key]
        least = max(index for index, key in enumerate(keys) if key) + 1
        for line, cells in self._records():
            if not any(cells) or cells == self.titles:  # Joined files repeat their header.
                continue
            if not least <= len(cells) <= len(keys):
                cause = (
                    f"the row has {show_count(len(cells), 'cell')}, but the header has {len(keys)}"
                )
                fix = f"give each column a cell, and quote any that holds {show(self.separator)}"
                raise InputError(self.source, cause, line=line, fix=fix)
            for index in untitled:
                if index < len(cells) and cells[index]:
                    cause = f"{show(cells[index])} is in column {index + 1}, which has no title"
                    raise InputError(self.source, cause, line=line, fix="give the column one")
            yield Row(line, dict(zip(keys, cells, strict=False)))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        # Strict reading refuses spaces after a closing quote. A last line of our own shows
        # an unclosed quote just as well, by being swallowed.
        lines = io.StringIO(f"{self.body}\n\n")
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        last, line = self.body.count("\n") + 2, self.line + 1
        try:
            for cells in reader:
                if cells and reader.line_num == last:
                    raise InputError(self.source, "a quote is never closed", line=line)
                yield line, [cell.strip() for cell in cells]
                line = self.line + reader.line_num + 1
        except csv.Error as error:
            fix = "look for a quote that is never closed"
            raise InputError(self.source, str(error), line=line, fix=fix) from None


def find_table(text: str, source: str, is_header: Callable[[set[str]], bool]) -> Table | None:
    """The table under the first line whose column keys pass `is_header`."""
    text = _plain_lines(text, source)
    separators, start, skipped = _SEPARATORS, 0, 0
    for number in range(1, MOST_LINES_ABOVE_HEADER + 2):
        end = text.find("\n", start)
        line, start = text[start:end], end + 1
        if end < 0 or len(line) > _LONGEST_HEADER:
            break
        if declared := _SEPARATOR_LINE.fullmatch(line):
            separators = declared[1]
            continue
        for separator in separators:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if is_header(set(map(column_key, cells))):
                titles = [cell.strip() for cell in cells]
                notes = (f"skipped the text above the header, line {number}",) if skipped else ()
                return _checked(Table(source, number, separator, titles, text[start:], notes))
        skipped += bool(line.strip(f"{_SEPARATORS} "))
    return None


def _plain_lines(text: str, source: str) -> str:
    if len(text) > MOST_BYTES:
        raise too_large(source, "the text", MOST_BYTES)
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\x1a") + "\n"
    if text.count("\n") > MOST_LINES:
        cause = f"has more lines than the limit of {MOST_LINES:,}"
        raise InputError(source, cause, fix="export a shorter period")
    return text


def _checked(table: Table) -> Table:
    keys = list(filter(None, table.keys))
    if len(keys) > MOST_COLUMNS:
        raise table.fault(f"the header has more columns than the limit of {MOST_COLUMNS}")
    for key in keys:
        if keys.count(key) > 1:
            raise table.fault(f"the column {printable(key)} is given twice", "remove one")
    start = 0
    while start < len(table.body):
        if (end := table.body.rfind("\n", start, start + MOST_LINE_CHARACTERS + 1)) < 0:
            cause = f"the line is longer than the limit of {MOST_LINE_CHARACTERS:,} characters"
            line = table.line + 1 + table.body.count("\n", 0, start)
            raise InputError(table.source, cause, line=line)
        start = end + 1
    return table
