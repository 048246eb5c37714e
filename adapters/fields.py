"""A fault in one field, raised where the file and the object are not known yet."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches

from apportion.spec.errors import InputError
from apportion.spec.output.units import show_names

_LONGEST_SHOWN = 80
_MOST_CHOICES = 24


class FieldError(Exception):
    def __init__(self, field: str, cause: str, fix: str = "", line: int | None = None) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.field, self.cause, self.fix, self.line = field, cause, fix, line

    def under(self, parent: str, line: int | None = None) -> "FieldError":
        """The same fault, seen from the value that holds the field `parent`."""
        joint = "." if parent and self.field and not self.field.startswith("[") else ""
        return FieldError(f"{parent}{joint}{self.field}", self.cause, self.fix, self.line or line)

    def in_file(self, file: str, subject: str = "", line: int | None = None) -> InputError:
        return InputError(
            file,
            self.cause,
            line=self.line or line,
            subject=printable(subject),
            field=printable(self.field),
            fix=self.fix,
        )


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Makes a fault an InputError in this flag, or field of a request."""
    try:
        yield
    except FieldError as error:
        raise error.under(field).in_file("") from None


def printable(text: str) -> str:
    """Input must not put control codes on a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def show(value: object) -> str:
    """A value as an error message quotes it."""
    if value is None:
        return "an empty value"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, int) and abs(value) >= 10**_LONGEST_SHOWN:
        return "a huge number"
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def suggest(word: str, known: Iterable[str]) -> str:
    """A fix for an unknown word: the nearest known one, or else the choices."""
    choices = {choice.lower(): choice for choice in known if choice}
    if nearest := get_close_matches(word[:_LONGEST_SHOWN].lower(), choices, n=1):
        return f"write {choices[nearest[0]]}"
    return f"use one of {show_names(sorted(choices.values()), _MOST_CHOICES)}" if choices else ""
