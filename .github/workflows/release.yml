name: Release

on:
  push:
    tags: ["utils-*-v*", "utilspace-v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: python -m pip install "nox[uv]"
      - run: nox -s api
      - run: nox -s release -- "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist/

  # The utils-* files go to a GitHub release only: utils-core on PyPI is an unrelated project.
  github:
    if: startsWith(github.ref_name, 'utils-')
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: >
          gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tar.gz
          --verify-tag --title "$GITHUB_REF_NAME" --notes-file dist/notes.md

  # Opt in by setting the repository variable PUBLISH_TO_PYPI to true; see CONTRIBUTING.md.
  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: build
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write # trusted publishing
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: dist/index
