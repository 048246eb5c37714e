"""The CP-SAT models."""
