"""The durable ledger, in SQLite or PostgreSQL."""

from apportion.adapters.ledger.opening import open_ledger
from apportion.adapters.ledger.store import Ledger

__all__ = ["Ledger", "open_ledger"]
