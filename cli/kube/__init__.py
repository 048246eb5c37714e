"""`apportion kube`."""
