"""Volcano's queues as tenants, by its scheduler's configuration."""
