"""Starting jobs with victims."""
