"""`apportion audit`."""
