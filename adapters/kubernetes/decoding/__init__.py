"""From bytes to typed Kubernetes objects."""
