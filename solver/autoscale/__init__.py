"""The nodes that would start waiting jobs."""
