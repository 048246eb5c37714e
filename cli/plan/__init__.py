"""`apportion plan`."""
