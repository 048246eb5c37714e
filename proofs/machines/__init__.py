"""Hypothesis state machines that drive the real kernel. They need the `dev` extra."""
