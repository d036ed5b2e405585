# Each job is a session of noxfile.py, so a failure can be repeated on your own machine.
name: Checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  NOX_DEFAULT_VENV_BACKEND: uv

jobs:
  nox:
    name: ${{ matrix.session }} on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        # The whole suite needs ONNX Runtime, which has no wheels for Python 3.15 yet.
        python: ["3.11", "3.14"]
        session: [tests]
        include:
          - { os: ubuntu-latest, python: "3.15", session: newest-python }
          - { os: macos-latest, python: "3.15", session: newest-python }
          - { os: windows-latest, python: "3.15", session: newest-python }
          - { os: ubuntu-latest, python: "3.11", session: lowest }
          - { os: ubuntu-latest, python: "3.11", session: oldest-llvmlite }
          - { os: ubuntu-latest, python: "3.11", session: oldest-onnxruntime }
          - { os: ubuntu-latest, python: "3.11", session: sklearn-tests }
          - { os: ubuntu-latest, python: "3.11", session: simulated-gpu-quick }
          - { os: ubuntu-latest, python: "3.11", session: lint }
          - { os: ubuntu-latest, python: "3.11", session: package }
          # PyPI's PyTorch for Linux brings gigabytes of CUDA.
          - { os: macos-latest, python: "3.11", session: torch }
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "nox[uv]"
      - run: nox -s ${{ matrix.session }}

  site:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: python -m pip install "nox[uv]"
      - run: nox -s docs
      - uses: actions/upload-artifact@v7
        with:
          name: site
          path: build/docs
          if-no-files-found: error
