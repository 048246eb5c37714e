"""The long-running scheduler: one loop, its metrics and its health."""
