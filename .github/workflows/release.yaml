# A tag such as v0.1.0 publishes the image for amd64 and arm64, and attaches the chart and the programs
# to a release. It needs the variables REGISTRY and IMAGE, and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.REGISTRY }}/${{ vars.IMAGE }}
jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the chart's version
        run: |
          grep --line-regexp --fixed-strings "appVersion: ${GITHUB_REF_NAME#v}" charts/sluice/Chart.yaml
      - uses: dtolnay/rust-toolchain@1.100.1
      - uses: mamba-org/setup-micromamba@v2
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - env:
          ARCH: ${{ matrix.arch }}
        run: |
          make image
          docker load --input target/images/sluice.tar
          docker tag "sluice:${GITHUB_REF_NAME#v}" "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
          tar --create --gzip --file "sluice-linux-$ARCH.tar.gz" --directory target/static sluice sluice-sidecar
      - uses: actions/upload-artifact@v4
        with:
          name: programs-${{ matrix.arch }}
          path: sluice-linux-*.tar.gz
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ secrets.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker buildx imagetools create --tag "$IMAGE:${GITHUB_REF_NAME#v}" "$IMAGE:${GITHUB_REF_NAME#v}"-{amd64,arm64}
          sed --in-place "s|^  repository: sluice$|  repository: $IMAGE|" charts/sluice/values.yaml
          make package
          gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md target/chart/*.tgz sluice-linux-*.tar.gz
