"""`apportion simulate`."""
