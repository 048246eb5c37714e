"""The node lists of Alibaba's openb trace, as a cluster."""

from contextlib import closing
from pathlib import Path

from apportion.adapters.fields import FieldError, show
from apportion.adapters.source import Source, read_chunks, source_name
from apportion.adapters.workloads.cells import parse_name
from apportion.adapters.workloads.limits import MOST_BYTES
from apportion.adapters.workloads.openb import GPU_PRODUCT, amounts_of, text_of
from apportion.adapters.workloads.table import Row, decode, find_table, read_text
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import Cluster, Node

_HOSTNAME = "kubernetes.io/hostname"
_POD_SLOTS = 110  # The kubelet's default.
_FIX = "begin with the header sn,cpu_milli,memory_mib,gpu,model"


def is_node_header(keys: set[str]) -> bool:
    return {"sn", "cpu_milli"} <= keys


def is_node_list(source: Source) -> bool:
    """False for stdin and pipes, which a look would use up, and for what cannot be read."""
    try:
        if source == "-" or not Path(source).is_file():
            return False
        with closing(read_chunks(source, MOST_BYTES)) as chunks:
            start = decode(next(chunks, b""))
        return find_table(start, source_name(source), is_node_header) is not None
    except (InputError, OSError):
        return False


def load_nodes(source: Source) -> Cluster:
    """Reads an openb node list; `-` is stdin. Raises InputError."""
    name = source_name(source)
    if (table := find_table(read_text(source), name, is_node_header)) is None:
        raise InputError(name, "is not an openb node list", fix=_FIX)
    table.require(("memory_mib", "gpu"), _FIX)
    nodes: dict[str, Node] = {}
    for row in table.rows():
        try:
            if (node := _node(row)).name in nodes:
                raise FieldError("sn", "is used twice", "give each node its own")
        except FieldError as error:
            raise error.in_file(name, f"node {show(row.cells['sn'])}", row.line) from None
        nodes[node.name] = node
    if not nodes:
        raise InputError(name, "holds no node")
    return Cluster(nodes=nodes, warnings=table.notes)


def _node(row: Row) -> Node:
    name = row.read("sn", parse_name)
    room = {resource: amount for resource, amount in amounts_of(row, "gpu").items() if amount}
    labels = {_HOSTNAME: name}
    if text_of(row, "model"):
        labels[GPU_PRODUCT] = row.read("model", parse_name)
    return Node(name, room | {SLOTS: _POD_SLOTS}, labels)
