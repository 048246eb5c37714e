"""One Linux machine: what it has, and the processes that run on it."""
