"""The loop on a live Kubernetes cluster."""
