name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: lint and test, command: .ci/run}
          - {name: kind, command: make kind-test}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The upgrade test builds the previous release from the history.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ${{ matrix.command }}
