name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # Debian 12 has both of the clang tools that .ci/run installs.
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v4
      - name: Install the CUDA compiler
        run: |
          curl --fail --silent --show-error --remote-name \
            https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg --install cuda-keyring_1.1-1_all.deb && rm cuda-keyring_1.1-1_all.deb
          apt-get update -qq
          apt-get install -qq --yes --no-install-recommends cuda-minimal-build-13-0 \
            libcublas-dev-13-0 libcusparse-dev-13-0 libcusolver-dev-13-0
          echo /usr/local/cuda/bin >>"$GITHUB_PATH"
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  wheel:
    # Each takes hours of CPU time, for every GPU architecture.
    if: github.event_name == 'workflow_dispatch' || github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-latest
    container: quay.io/pypa/manylinux_2_28_x86_64
    strategy:
      fail-fast: false
      matrix:
        torch: [2.11.0, 2.12.1, 2.13.0, 2.14.1, 2.15.0, 2.16.0]
    steps:
      - uses: actions/checkout@v4
      - name: Install the CUDA compiler
        run: |
          curl --fail --silent --show-error --output /etc/yum.repos.d/cuda.repo \
            https://developer.download.nvidia.com/compute/cuda/repos/rhel8/x86_64/cuda-rhel8.repo
          dnf install --assumeyes --quiet cuda-minimal-build-13-0 \
            libcublas-devel-13-0 libcusparse-devel-13-0 libcusolver-devel-13-0
          printf '%s\n' /usr/local/cuda/bin /opt/python/cp311-cp311/bin >>"$GITHUB_PATH"
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: scripts/build-wheel "$TORCH"
        env:
          TORCH: ${{ matrix.torch }}
      - name: Install the wheel and run the doctor
        run: |
          python3 -m venv "$RUNNER_TEMP/trial"
          "$RUNNER_TEMP/trial/bin/pip" install --quiet --no-cache-dir dist/*.whl
          "$RUNNER_TEMP/trial/bin/sceneops" doctor
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-torch-${{ matrix.torch }}
          path: dist/*.whl
          if-no-files-found: error
