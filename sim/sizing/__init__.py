"""`size`: the fewest nodes of a kind with which a policy or a workload passes."""
