"""What bears on each claim, and what becomes of it."""
