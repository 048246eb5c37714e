"""The simulator: the one cycle and kernel on a virtual clock, and what is made of its runs."""
