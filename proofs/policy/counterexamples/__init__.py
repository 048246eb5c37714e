"""Workloads that may break a property."""
