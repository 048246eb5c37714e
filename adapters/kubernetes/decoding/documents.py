"""Finds the objects in one source: JSON or YAML, in documents, arrays and lists."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import msgspec

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.conform import JsonDecimal, conform
from apportion.adapters.kubernetes.decoding.json_stream import MalformedJsonError, read_json
from apportion.adapters.kubernetes.decoding.objects import Part
from apportion.adapters.yaml_tree import LinedMapping, read_yaml
from apportion.spec.errors import InputError

MOST_LIST_DEPTH = 10
MOST_BYTES_BY_HAND = 2**18


class Type(Part, frozen=True):
    api_version: str = ""
    kind: str = ""


class _JsonHeader(Type, frozen=True):
    items: list[msgspec.Raw] | None = None


_UNTYPED = Type()
headers = msgspec.json.Decoder(_JsonHeader)
trees = msgspec.json.Decoder(float_hook=JsonDecimal)


class Documents(ABC):
    def __init__(self, file: str) -> None:
        self._file = file
        self._found_any = False
        self._is_short = False

    def read_text(self, chunks: Iterator[bytes]) -> None:
        start = [next(chunks, b""), next(chunks, b"")]
        self._is_short = not start[1] and len(start[0]) <= MOST_BYTES_BY_HAND
        try:
            if start[0].lstrip().startswith((b"{", b"[")):
                self._read_json_or_flow_yaml(start, chunks)
            else:
                self._read_yaml(chain(start, chunks))
        except RecursionError:
            raise InputError(self._file, "the JSON nests too deeply") from None
        except UnicodeError:
            cause = "is not valid Unicode text"
            raise InputError(self._file, cause, fix="save it as UTF-8") from None
        if not self._found_any:
            fix = "check that the command that wrote it succeeded"
            raise InputError(self._file, "is empty: it holds no Kubernetes object", fix=fix)

    def read_trees(self, parsed: Iterable[object]) -> None:
        for tree in parsed:
            self._add_tree(tree, _UNTYPED, None, 0)

    def _read_json_or_flow_yaml(self, start: list[bytes], rest: Iterator[bytes]) -> None:
        try:
            for values, header in read_json(chain(start, rest), self._file, self._add_run):
                implied = _UNTYPED if header is None else self._type_in_list(header)
                for value in values:
                    self._add_json(value, implied, 0)
        except MalformedJsonError as json_error:
            if start[1] or self._found_any:  # Too long to be written by hand.
                raise
            try:
                documents = list(read_yaml(start, self._file))
            except InputError:
                raise json_error from None
            for document in documents:
                self._add_tree(document.value, _UNTYPED, document.line, 0)

    def _type_in_list(self, header: bytes) -> Type:
        try:
            return type_of_items(headers.decode(header))
        except msgspec.DecodeError as error:
            raise InputError(self._file, f"the list's header is malformed: {error}") from None

    def _read_yaml(self, chunks: Iterator[bytes]) -> None:
        for document in read_yaml(chunks, self._file, early="items"):
            self._add_tree(document.value, _UNTYPED, document.line, 0)

    def _add_json(self, raw: msgspec.Raw, implied: Type, depth: int) -> None:
        try:
            if self._add_well_formed(raw, implied, depth):
                return
        except (msgspec.DecodeError, FieldError):
            pass  # The slow path forgives nulls, and words the error for the rest.
        try:
            tree = trees.decode(raw)
        except msgspec.DecodeError as error:
            fix = "save it as UTF-8" if "UTF-8" in str(error) else ""
            raise InputError(self._file, f"the JSON cannot be read: {error}", fix=fix) from None
        self._add_tree(tree, implied, None, depth)

    def _add_tree(self, tree: object, implied: Type, line: int | None, depth: int) -> None:
        if tree is None:
            return
        self._found_any = True
        line = tree.line if isinstance(tree, LinedMapping) else line
        if depth > MOST_LIST_DEPTH:
            raise InputError(self._file, f"lists nest deeper than {MOST_LIST_DEPTH}", line=line)
        if isinstance(tree, list | tuple):
            for item in tree:
                self._add_tree(item, implied, line, depth + 1)
        elif isinstance(tree, Mapping):
            try:
                self._add_mapping(tree, implied, line, depth)
            except FieldError as error:
                raise error.in_file(self._file, _subject(tree, implied), line) from None
        else:
            cause = f"expected a Kubernetes object, not {show(tree)}"
            raise InputError(self._file, cause, line=line, fix="use kubectl get with -o json")

    def _add_mapping(
        self, tree: Mapping[str, object], implied: Type, line: int | None, depth: int
    ) -> None:
        own = conform(tree, Type, refuse)
        kind = own.kind or implied.kind
        if not kind and "items" in tree:
            raise FieldError("kind", "is missing after `items`, so the file may be cut short")
        if not kind:
            fix = "if it is a policy, give it as one" * ("version" in tree)
            raise FieldError("kind", "is missing, so this is not a Kubernetes object", fix)
        if kind == "Status" and tree.get("status") == "Failure":
            raise FieldError("", f"this is an error from the server: {show(tree.get('message'))}")
        if kind == "List" or (kind.endswith("List") and "items" in tree):
            if not isinstance(items := tree.get("items", False), list | tuple | None):
                raise FieldError("items", "is missing, or is not a list")
            self._add_tree(items, type_of_items(own), line, depth)
        else:
            self._add_object(tree, Type(own.api_version or implied.api_version, kind), line)

    def _add_run(self, array: bytearray) -> bool:
        """A subclass's chance to take many items in one pass. False sends them one by one."""
        return False

    def _add_well_formed(self, raw: msgspec.Raw, implied: Type, depth: int) -> bool:
        """A subclass's chance to take JSON without a tree. False sends it the slow way."""
        return False

    @abstractmethod
    def _add_object(self, tree: Mapping[str, object], of: Type, line: int | None) -> None:
        """Takes an object that is no list. May raise FieldError."""


def refuse(error: FieldError) -> None:
    raise error


def type_of_items(header: Type) -> Type:
    """The items of a PodList are Pods, though the API server does not say so on each."""
    kind = header.kind.removesuffix("List")
    return Type(header.api_version, kind) if kind else _UNTYPED


def metadata_text(tree: Mapping[str, object], key: str) -> str:
    metadata = tree.get("metadata")
    value = metadata.get(key) if isinstance(metadata, Mapping) else None
    return str(value)[:253] if isinstance(value, str) else ""


def _subject(tree: Mapping[str, object], implied: Type) -> str:
    kind = own if isinstance(own := tree.get("kind"), str) else implied.kind
    return subject_of(kind, metadata_text(tree, "namespace"), metadata_text(tree, "name"))


def subject_of(kind: str, *names: str) -> str:
    return f"{kind[:253]} {'/'.join(name[:253] for name in names if name)}".strip()
