"""The linear program over patterns."""
