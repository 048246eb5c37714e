"""What runs on the leader's thread."""
