"""Improving on the greedy pass."""
