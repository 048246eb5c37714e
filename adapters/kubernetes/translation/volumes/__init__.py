"""Volumes, claims and attach limits, as constraints on tasks and counts on nodes."""

from apportion.adapters.kubernetes.translation.volumes.volumes import STORAGE_KINDS, Choice, Volumes

__all__ = ["STORAGE_KINDS", "Choice", "Volumes"]
