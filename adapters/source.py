"""Files and stdin as chunks of UTF-8, however they were saved."""

import codecs
import os
import sys
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from apportion.spec.errors import InputError
from apportion.spec.output.units import show_quantity

Source = str | os.PathLike[str]

CHUNK_BYTES = 2**20


def source_name(source: Source) -> str:
    return "<stdin>" if source == "-" else os.fspath(source)


def too_large(name: str, what: str, most_bytes: int, fix: str = "") -> InputError:
    limit = show_quantity("memory", most_bytes)
    return InputError(name, f"{what} is larger than the limit of {limit}B", fix=fix)


def read_chunks(source: Source, most_bytes: int) -> Generator[bytes, None, None]:
    name = source_name(source)
    try:
        with _open(source, name, most_bytes) as stream:
            chunk, size = stream.read(CHUNK_BYTES), 0
            encoding = _encoding(chunk, name)
            decoder = codecs.getincrementaldecoder(encoding)()
            chunk = chunk.removeprefix(codecs.BOM_UTF8)
            while chunk:
                if (size := size + len(chunk)) > most_bytes:
                    raise too_large(name, "the file", most_bytes)
                # Both parsers check UTF-8 themselves, so it passes through undecoded.
                text = chunk if encoding == "utf-8" else decoder.decode(chunk).encode()
                yield _without_inner_marks(text)
                chunk = stream.read(CHUNK_BYTES)
            decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise InputError(name, "the file is cut short, or is not valid Unicode text") from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(name, f"cannot be read: {cause}") from error


def _open(source: Source, name: str, most_bytes: int) -> AbstractContextManager[BinaryIO]:
    if source == "-":
        if sys.stdin is None:
            raise InputError(name, "standard input is closed")
        return nullcontext(sys.stdin.buffer)
    path = Path(source)
    if path.is_dir():
        raise InputError(name, "is a directory", fix="name the files in it")
    if path.stat().st_size > most_bytes:
        raise too_large(name, "the file", most_bytes)
    return path.open("rb")


def _encoding(start: bytes, name: str) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, ASCII text in UTF-16 has a zero in every other byte.
    zeros = [byte == 0 for byte in start[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    if zeros == [True, False, True, False]:
        return "utf-16-be"
    if start.startswith(b"\x1f\x8b"):
        raise InputError(name, "is compressed with gzip", fix="unpack it first")
    if b"\0" in start:
        raise InputError(name, "is binary data, not JSON or YAML")
    return "utf-8"


def _without_inner_marks(text: bytes) -> bytes:
    """Joining files with `cat` leaves their byte order marks at the starts of lines."""
    return text.replace(b"\n" + codecs.BOM_UTF8, b"\n") if b"\xef" in text else text
