name: Exe

on:
  workflow_call:

permissions:
  contents: read

jobs:
  freeze:
    runs-on: windows-2025
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: scripts/freeze
      - run: scripts/test tests/entry_points/test_frozen.py
        env:
          COMFY_BUNDLE_EXE: dist/comfy-bundle.exe
      - uses: actions/upload-artifact@v7
        with:
          name: comfy-bundle-exe
          path: dist/
          if-no-files-found: error
          retention-days: 7
