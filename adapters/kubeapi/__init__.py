"""Talking to a Kubernetes API server."""

from apportion.adapters.kubeapi.client import Client, Listing
from apportion.adapters.kubeapi.errors import ApiError, KubeError, ReadOnlyError, UnreachableError
from apportion.adapters.kubeapi.watcher import Sink, Watcher

__all__ = [
    "ApiError",
    "Client",
    "KubeError",
    "Listing",
    "ReadOnlyError",
    "Sink",
    "UnreachableError",
    "Watcher",
]
