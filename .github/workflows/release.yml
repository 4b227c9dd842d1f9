# Builds the wheels and the sdist for a tag, and publishes them. It has never been run.
# Publishing needs this workflow as a trusted publisher of the project, in the environment `release`.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheel
      - name: Install one and run the main job
        run: tests/package/install.sh python3 "$PWD"/dist/*-cp312-*.whl
      - if: matrix.runner == 'ubuntu-24.04'
        run: .venv/bin/python -m build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist

  publish:
    needs: wheels
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
