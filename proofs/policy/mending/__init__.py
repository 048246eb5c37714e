"""The least edit of a policy's numbers that its arithmetic says would mend a result."""
