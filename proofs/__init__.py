"""Proofs about the rules, and the checks of the code that joins them."""
