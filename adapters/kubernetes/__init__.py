"""Kubernetes objects to a Cluster."""
