"""Kubernetes objects, as kubectl prints them or as people write them, read into a Cluster."""

from apportion.adapters.kubernetes.load import cluster_from_objects, load_cluster

__all__ = ["cluster_from_objects", "load_cluster"]
