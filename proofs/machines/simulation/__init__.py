"""The world around the leader."""
