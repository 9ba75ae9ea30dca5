# A tag such as v0.1.0 builds and tests the wheels, and attaches them to a draft of a release.
# Started by hand, it stops at the wheels.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: Wheel for ${{ matrix.arch }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Build
        run: scripts/wheel
      - name: Check that the tag names the wheel's version
        if: github.ref_type == 'tag'
        run: ls dist/sglang_grammar_guard-"${GITHUB_REF_NAME#v}"-*.whl
      - name: Serve with no compiler, and test the library
        run: scripts/test-wheel dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.arch }}
          path: dist/*.whl
          if-no-files-found: error

  emulated:
    name: Cross-compiled for ARM, under qemu
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git mmdebstrap python3-pip python3-venv qemu-user
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: scripts/test-arm -q

  release:
    if: github.ref_type == 'tag'
    needs: [wheel, emulated]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: wheel-*
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
