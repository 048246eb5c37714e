"""What carries out a cycle: binds, evictions, volumes, conditions and Events."""
