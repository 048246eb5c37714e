"""The checks of a proposal, and its events."""
