"""What a change of policy, or of cluster, does: in plain words."""
