"""Kueue's objects as tenants and pools."""
