"""State, the kernel and the scheduling cycle. No I/O, clock or randomness."""
