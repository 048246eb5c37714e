"""The audit of a ledger."""
