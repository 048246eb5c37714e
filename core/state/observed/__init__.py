"""Tasks that a cluster reports, and whose binds and evictions can fail, as on Kubernetes."""
