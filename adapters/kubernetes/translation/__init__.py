"""From Kubernetes objects to nodes and tasks."""
