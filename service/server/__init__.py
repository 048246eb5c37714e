"""`apportion serve`: the leader behind an HTTP API."""
