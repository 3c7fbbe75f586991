name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --privileged # the tests make sandboxes and network namespaces
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: .ci/run # make lint, make test and make test-real

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      # The rest of the suite assumes bubblewrap and private copies.
      - run: make test PYTEST_FLAGS="$TESTS"
        env:
          TESTS: >-
            tests/runtime/sandbox/test_each_sandbox.py tests/workspaces/test_canaries.py
            tests/domain tests/store tests/test_requirements.py
