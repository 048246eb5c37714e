"""The problem as every search sees it."""
