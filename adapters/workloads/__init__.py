"""Workload files: CSV, Alibaba openb and Slurm sacct."""

from apportion.adapters.workloads.csv_writer import write_workload
from apportion.adapters.workloads.load import load_workload, parse_workload
from apportion.adapters.workloads.nodes import is_node_list, load_nodes
from apportion.adapters.workloads.placement import spread_over
from apportion.adapters.workloads.reshape import (
    assign_tenants,
    compress_arrivals,
    repeat,
    sample_nodes,
)

__all__ = [
    "assign_tenants",
    "compress_arrivals",
    "is_node_list",
    "load_nodes",
    "load_workload",
    "parse_workload",
    "repeat",
    "sample_nodes",
    "spread_over",
    "write_workload",
]
