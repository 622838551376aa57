# A tag such as v0.1.0 builds every wheel, tests each on its own system, and only then publishes.
# This workflow has not yet been run on GitHub.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  build:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheels
      - name: Keep only one sdist
        if: matrix.python != '3.11'
        run: rm dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.python }}
          path: dist/

  test:
    needs: build
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15, macos-15-intel]
        python: ["3.11", "3.12", "3.13", "3.14", "3.15"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: dist-${{ matrix.python }}
          path: dist
      - name: Install this system's wheel, which must have the tag's version
        run: |
          python -m pip install "pip>=25.1"
          python -m pip download --no-index --no-deps --only-binary=:all: --find-links dist \
            --dest build/chosen "nnklearn==${GITHUB_REF_NAME#v}"
          python -m pip install --prefer-binary build/chosen/*.whl --group test
      - run: python -m pytest -q -n 2 --dist loadfile
        env:
          OMP_WAIT_POLICY: passive
          OPENBLAS_NUM_THREADS: 1

  publish:
    needs: test
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # The index trusts this workflow by name, so no token is stored.
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
