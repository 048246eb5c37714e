"""Starting jobs without victims."""
