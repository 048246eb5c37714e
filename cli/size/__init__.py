"""`apportion size`."""
