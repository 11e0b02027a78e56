name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # new releases of the frameworks
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  legs:
    name: List the legs
    runs-on: ubuntu-latest
    outputs:
      all: ${{ steps.list.outputs.ci }}
      cuda: ${{ steps.list.outputs.cuda }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: python -m pip install "nox[uv]"
      - id: list
        run: |
          for tag in ci cuda; do
            legs=$(nox --list --json --tags "$tag" | jq -c 'map({session, python: (.python // "3.11")})')
            echo "$tag=$legs" >> "$GITHUB_OUTPUT"
          done

  test:
    name: ${{ matrix.session }}
    needs: legs
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.legs.outputs.all) }}
    env:
      NOXSESSION: ${{ matrix.session }}
      PIP_NO_CACHE_DIR: "1" # CUDA wheels would otherwise be on the disk twice
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "nox[uv]"
      - run: nox -- --full

  smoke:
    name: smoke on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install "nox[uv]"
      - run: nox -s smoke

  # Opt in by setting the repository variable GPU_RUNNER to a runner's label.
  # Pull requests are left out, since they would run strangers' code on that runner.
  gpu:
    name: ${{ matrix.session }} on a GPU
    if: vars.GPU_RUNNER != '' && github.event_name != 'pull_request'
    needs: legs
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.legs.outputs.cuda) }}
    env:
      NOXSESSION: ${{ matrix.session }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "nox[uv]"
      - run: nox -- --full --require-gpu
