"""How pods are stopped: by eviction, and for a whole job by suspending its owner."""
