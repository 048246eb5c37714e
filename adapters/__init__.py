"""Everything that reads the outside world."""
