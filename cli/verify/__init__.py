"""`apportion verify`."""
