"""The schedulers that a run can use."""
