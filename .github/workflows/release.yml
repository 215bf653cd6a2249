# Pushing a tag publishes bundles. Read the licence terms in docs/releasing.md first.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  GH_REPO: ${{ github.repository }}

defaults:
  run:
    shell: bash

jobs:
  draft:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - name: The tag names the version
        run: grep -Fx "__version__ = \"${GITHUB_REF_NAME#v}\"" payload/compile_kit/__init__.py
      - run: |
          gh release view "$GITHUB_REF_NAME" ||
            gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file .github/release-notes.md
        env:
          GH_TOKEN: ${{ github.token }}

  bundle:
    needs: draft
    strategy:
      fail-fast: false
      matrix:
        recipe: [cuda-13.0, cuda-12.8, cpu]
    runs-on: windows-2025
    timeout-minutes: 90
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .\build.cmd -Recipe ${{ matrix.recipe }} --split 2GiB
        shell: cmd
      - name: Upload the parts, their checksums, the report and the SBOM
        run: gh release upload "$GITHUB_REF_NAME" dist/* --clobber
        env:
          GH_TOKEN: ${{ github.token }}

  exe:
    uses: ./.github/workflows/exe.yml

  publish:
    needs: [bundle, exe]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: comfy-bundle-exe
          path: dist
      - run: |
          gh release upload "$GITHUB_REF_NAME" dist/* --clobber
          gh release edit "$GITHUB_REF_NAME" --draft=false
        env:
          GH_TOKEN: ${{ github.token }}
