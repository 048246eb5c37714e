"""The moves that would start waiting jobs."""
