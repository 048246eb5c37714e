# Both take their files in `args`, as in [policy.yaml, --cluster, cluster.yaml]. File names are not
# passed, since `verify` would take a second one for the new policy.
- id: apportion-verify
  name: apportion verify
  description: Prove the policy's guarantees and expectations on the cluster.
  entry: apportion verify
  language: python
  types_or: [yaml, json]
  pass_filenames: false

- id: apportion-verify-change
  name: apportion verify (against HEAD)
  description: The same, and prove that nobody is worse off than under the committed policy.
  entry: >-
    sh -c 'if [ ! -f "./$1" ];
    then echo "The first of args must be the policy file, as a path in the repository." >&2; exit 2;
    elif git cat-file -e "HEAD:$1" 2> /dev/null;
    then git cat-file blob "HEAD:$1" | apportion verify - "$@";
    else apportion verify "$@"; fi' sh
  language: python
  types_or: [yaml, json]
  pass_filenames: false
