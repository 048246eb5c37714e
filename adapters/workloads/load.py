"""From a file or text to a Workload, in the format that its header shows."""

import re

from apportion.adapters.source import Source, source_name
from apportion.adapters.workloads.csv_reader import HEADER_FIX, is_csv_header, read_csv
from apportion.adapters.workloads.nodes import is_node_header
from apportion.adapters.workloads.openb import is_pod_header, read_pods
from apportion.adapters.workloads.sacct import is_sacct_header, read_sacct
from apportion.adapters.workloads.sacct_records import EXPORT_FIX
from apportion.adapters.workloads.table import find_table, read_text
from apportion.spec.errors import InputError
from apportion.spec.model.workload import Workload

_HEADERS = (is_node_header, is_pod_header, is_sacct_header, is_csv_header)


def load_workload(source: Source) -> Workload:
    """Reads a workload CSV, an openb pod list or sacct's output; `-` is stdin."""
    return parse_workload(read_text(source), source_name(source))


def parse_workload(text: str, source: str = "<workload>") -> Workload:
    """`source` names the text in errors. Raises InputError."""
    table = find_table(text, source, lambda keys: any(test(keys) for test in _HEADERS))
    if table is None:
        raise _no_header(text, source)
    keys = set(table.keys)
    if is_node_header(keys):
        raise table.fault("is a list of nodes, not of jobs", "give it as the cluster")
    if is_pod_header(keys):
        return read_pods(table)
    return read_sacct(table) if is_sacct_header(keys) else read_csv(table)


def _no_header(text: str, source: str) -> InputError:
    start = text[:4096].lstrip("\ufeff").strip()
    if not start:
        return InputError(source, "is empty", fix="check that the command that wrote it succeeded")
    if re.match(r"JobID(Raw)? |[0-9][0-9_+]*\|", start):
        return InputError(source, "is sacct's output, but not in a form to read", fix=EXPORT_FIX)
    if re.match(r"[{\[]|---|apiVersion:|kind:", start):
        return InputError(source, "is JSON or YAML, but a workload is a table", fix=HEADER_FIX)
    return InputError(source, "has no header of a workload", fix=HEADER_FIX)
