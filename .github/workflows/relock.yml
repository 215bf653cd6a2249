name: Relock

on:
  schedule:
    - cron: "41 5 * * 1"
  workflow_dispatch:

permissions:
  actions: write
  contents: write
  pull-requests: write

jobs:
  relock:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - name: Take the newest of all that the recipes and pyproject.toml leave open
        run: |
          scripts/pin --upgrade
          for lock in recipes/*.lock; do
            .build-env/venv/bin/comfy-bundle lock "$(basename "$lock" .lock)" --upgrade
          done
      - name: Open or refresh the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git diff --quiet && exit 0
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git commit --all -m "Refresh the locks and pins" -m "Newer releases fit the recipes and pyproject.toml."
          git push --force origin HEAD:refs/heads/relock
          if [ -z "$(gh pr list --head relock --json number --jq '.[].number')" ]; then
            gh pr create --head relock --title "Refresh the locks and pins" --body "Merge once Test and Nightly pass on this branch."
          fi
          # What this token pushes starts no workflow by itself.
          gh workflow run test.yml --ref relock
          gh workflow run nightly.yml --ref relock
