# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
on: [push, pull_request]
jobs:
  mpi:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with: {repository: OWNER/braid, path: braid}    # wherever you get Braid from
      - name: Prepare the runner
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap mmdebstrap gpg uidmap debian-archive-keyring
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          sudo chmod 666 /dev/kvm
      - id: braid
        run: key=$(braid/tools/braid-cluster cache-key) && echo "key=$key" >> "$GITHUB_OUTPUT"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/braid
          key: ${{ steps.braid.outputs.key }}
          restore-keys: braid-
      - run: braid/tools/braid-cluster exec -- cmake -B build -G Ninja -D CMAKE_BUILD_TYPE=Debug
      - run: braid/tools/braid-cluster exec -- cmake --build build
      - run: braid/tools/braid-cluster run --logs logs --repeat 3 -- ctest --test-dir build
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: braid-logs, path: logs}
