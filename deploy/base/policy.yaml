# No policy is given.
# With that first line and no settings below, the policy in force stays. Until there is one, each
# namespace is a tenant with no guarantee and no limit.
version: 1
