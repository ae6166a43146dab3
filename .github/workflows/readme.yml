# The README's two commands, on each system.
name: README

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  commands:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      BIN: ${{ startsWith(matrix.os, 'windows') && '.venv/Scripts' || '.venv/bin' }}
      PYTHONUTF8: "1" # For the tests' own files.
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install and encode
        run: python -m venv .venv && "$BIN/pip" install . && "$BIN/speechenc" encode samples/hello.flac
      - name: Test
        run: python -m venv .venv && "$BIN/pip" install ".[test]" && "$BIN/pytest"
