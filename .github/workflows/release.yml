# A tag such as v0.2.0 builds the packages, tries one, and attaches them to a draft release.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  packages:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - id: build
        run: |
          packaging/build dist
          echo "tarball=$(echo dist/*.tar.gz)" >>"$GITHUB_OUTPUT"
      - uses: ./
        with:
          tarball: ${{ steps.build.outputs.tarball }}
      - run: |
          test "$(rdma-emu --version)" = "rdma-emu ${GITHUB_REF_NAME#v}"
          rdma-emu demo
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file CHANGELOG.md dist/*
        env:
          GH_TOKEN: ${{ github.token }}
