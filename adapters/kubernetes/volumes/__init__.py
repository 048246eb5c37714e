"""Volumes, claims and attach limits, as constraints on tasks and counts on nodes."""

from apportion.adapters.kubernetes.volumes.volumes import STORAGE_KINDS, Volumes

__all__ = ["STORAGE_KINDS", "Volumes"]
