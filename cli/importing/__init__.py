"""`apportion import`."""
