"""Kueue's, Volcano's and KAI's queues, ResourceQuotas and priority classes, as a Policy."""

from apportion.adapters.importing.findings import Fidelity, Finding, Imported
from apportion.adapters.importing.load import import_policy, load_policy_or_objects

__all__ = ["Fidelity", "Finding", "Imported", "import_policy", "load_policy_or_objects"]
