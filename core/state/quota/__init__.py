"""Limits, guarantees, loans and past use."""
