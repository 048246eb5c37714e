"""Constraints between tasks: ports, affinity and spread."""
