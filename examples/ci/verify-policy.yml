# Copy this to .github/workflows/, and change the three values under `env`.
name: Verify the policy

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: verify-policy-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  APPORTION: git+https://git.example.com/your-org/apportion.git@COMMIT # Or a path, or a wheel.
  POLICY: policy.yaml
  CLUSTER: cluster.yaml

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      # This is the merge of the pull request, so its first parent is the base branch.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install apportion
        run: pip install "$APPORTION"

      - name: Verify
        run: |
          policies=("$POLICY")
          if git cat-file -e "HEAD^1:$POLICY" 2> /dev/null; then
            mkdir .base
            git archive HEAD^1 "$POLICY" | tar -x -C .base
            policies=(".base/$POLICY" "$POLICY")
          fi
          status=0
          apportion verify "${policies[@]}" --cluster "$CLUSTER" \
            --counterexamples counterexamples --output markdown > verdict.md || status=$?
          if [ ! -s verdict.md ]; then
            echo "## Policy not verified: see the log of the job" > verdict.md
          fi
          tee -a "$GITHUB_STEP_SUMMARY" < verdict.md
          exit "$status"

      # The token of a fork's pull request cannot comment. The job's summary has the same text.
      - name: Comment
        if: >-
          !cancelled() && hashFiles('verdict.md') != '' &&
          github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          MARK: <!-- apportion verify -->
        run: |
          { printf '%s\n\n' "$MARK"; cat verdict.md; } > comment.md
          issues="repos/$GITHUB_REPOSITORY/issues"
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq \
            '.[] | select(.user.type == "Bot" and (.body | startswith(env.MARK))) | .id' | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          else
            gh api --silent "$issues/$NUMBER/comments" --field body=@comment.md
          fi

      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: counterexamples
          path: counterexamples
          if-no-files-found: ignore
