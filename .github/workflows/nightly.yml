name: Nightly

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  bundle:
    # One recipe to a runner: its cache, its archive and the unpacked copy share the disk.
    strategy:
      fail-fast: false
      matrix:
        cuda: ["13.0", "12.8"]
    runs-on: windows-2025
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - run: .\build.cmd -Cuda ${{ matrix.cuda }} -ComfyUI latest
        shell: cmd
      - name: Upload the archive
        uses: actions/upload-artifact@v7
        with:
          path: dist/*.zip
          archive: false
          if-no-files-found: error
          retention-days: 7
      - name: Upload the report, of a failed build too
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: report-cuda-${{ matrix.cuda }}
          path: |
            dist/*.json
            dist/*.sha256
          retention-days: 30
