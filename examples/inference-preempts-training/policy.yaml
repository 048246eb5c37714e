version: 1
classes:
  # Time to reach a first checkpoint.
  training: {min_runtime: 30m}
