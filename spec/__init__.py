"""The words of scheduling and its rules, as small pure functions."""
