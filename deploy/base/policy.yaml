# With nothing more, each namespace is a tenant with no guarantee and no limit.
version: 1
