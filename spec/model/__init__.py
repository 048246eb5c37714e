"""The words: clusters, policies, proposals and events."""
