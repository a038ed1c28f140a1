# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Builds and caches the Debian root file system with the guests' files, compilers and QEMU."""

import subprocess
from pathlib import Path

from . import cache, host
from .layout import STACK
from .messages import Failure, say

SUITE = "trixie"

PACKAGES = (
    # Building
    "gcc", "g++", "gfortran", "make", "cmake", "git", "ca-certificates", "fakeroot", "pkg-config",
    "sparse", "libjson-c-dev", "libcmocka-dev",
    "libnl-3-dev", "libpci-dev", "libseccomp-dev", "libsystemd-dev",
    "nettle-dev", "libipsec-mb-dev",
    # Fabric and MPI
    "libfabric-dev", "libfabric-bin", "openmpi-bin", "libopenmpi-dev", "rdma-core",
    "python3", "python3-mpi4py", "hpcc", "libjemalloc2",
    # Verbs
    "libibverbs-dev", "ibverbs-utils", "perftest", "python3-pyverbs", "ucx-utils",
    # Running and debugging a guest
    "busybox-static", "kmod", "mount", "netbase", "passwd", "iproute2", "pciutils", "procps",
    "strace", "gdb", "elfutils", "openssh-client", "openssh-server", "virtiofsd", "xz-utils",
    "zstd",
)

# Shell commands run on the host, with the new root as $1.
_HOOKS = (
    rf"""sed -n '/ {SUITE} main/s/ {SUITE} / {SUITE}-backports /p' "$1/etc/apt/sources.list" \
        > "$1/etc/apt/sources.list.d/backports.list" """,
    'chroot "$1" apt-get update',
    # vfio-user-pci needs QEMU 10.1.
    f'chroot "$1" apt-get install --yes -t {SUITE}-backports qemu-system-x86',
    'chroot "$1" useradd --create-home --uid 1000 --shell /bin/bash user',
    'chroot "$1" passwd --delete user',
    'chroot "$1" passwd --delete root',
    f'mkdir "$1{STACK}"',
)

_OPTIONS = (
    f"--include={','.join(sorted(PACKAGES))}",
    "--mode=unshare",
    "--variant=apt",
    "--architectures=amd64",
    "--format=tar",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/rdma-core*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    *(f"--customize-hook={hook}" for hook in _HOOKS),
    SUITE,
)

_DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "TERM")


def name() -> str:
    return cache.digest(*_OPTIONS)


def obtain() -> Path:
    return cache.obtain(cache.area("bases") / name(), "building the guests' root", _bootstrap,
                        keep=2)


def _bootstrap(directory: Path) -> None:
    host.check_bootstrap()
    say(f"building the guests' root in {directory.parent}; this takes a few minutes, once")
    # Unpacking through tar makes the caller own every file, with no device node or setuid bit,
    # so that an ordinary user can read, link and delete them all.
    unpack = [*_DIE_WITH_PARENT, "tar", "--extract", "--no-same-owner", "--no-same-permissions",
              "--exclude=./dev/*", f"--directory={directory}"]
    # mmdebstrap stops only if its children are signalled too. "timeout 0" sets no time limit,
    # but forwards signals to the whole process group.
    bootstrap = [*_DIE_WITH_PARENT, "timeout", "0", "mmdebstrap", *_OPTIONS, "-"]
    with subprocess.Popen(bootstrap, cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          start_new_session=True) as mmdebstrap:
        try:
            unpacked = subprocess.run(unpack, stdin=mmdebstrap.stdout)
        except BaseException:
            mmdebstrap.terminate()
            raise
    if mmdebstrap.returncode or unpacked.returncode:
        raise Failure("cannot build the guests' root, for the reason above (it needs a Debian "
                      "mirror, and 3 GB free in both the temporary directory and "
                      f"{directory.parent})")
