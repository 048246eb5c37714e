"""Workload files: CSV, Alibaba openb and Slurm sacct."""
