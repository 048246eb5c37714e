"""The leader, and the log of events that it keeps."""
