name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  nox:
    name: ${{ matrix.session }} on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.15"]
        session: [tests, package]
        include:
          - { os: ubuntu-latest, python: "3.15", session: lint docs }
          - { os: ubuntu-latest, python: "3.15", session: tests -- -m thorough }
          - { os: ubuntu-latest, python: "3.15", session: integrations }
          # TensorFlow and the oldest supported libraries have no builds for Python 3.15.
          - { os: ubuntu-latest, python: "3.14", session: oldest }
          - { os: ubuntu-latest, python: "3.14", session: triton }
          - { os: ubuntu-latest, python: "3.14", session: others }
          - { os: macos-latest, python: "3.14", session: others }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python dev.py ${{ matrix.session }}
