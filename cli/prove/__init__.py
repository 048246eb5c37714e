"""`apportion prove`."""
