# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The files that QEMU boots: an uncompressed kernel and an initial RAM disk."""

from pathlib import Path

from . import cache, sandbox
from .kernel import NAMES, System
from .layout import GUEST_FILES


def obtain(system: System) -> Path:
    """Returns the cached directory that holds vmlinux and initramfs."""
    name = cache.digest(system.root.name, cache.digest_tree(GUEST_FILES))
    return cache.obtain(cache.area("boots") / name, "making boot files",
                        lambda partial: _make(system, partial), keep=2 * len(NAMES))


def _make(system: System, output: Path) -> None:
    mounts = [sandbox.writable(output, Path("/mnt")),
              sandbox.Mount(GUEST_FILES, Path("/run/guest"))]
    command = sandbox.command(system.root, mounts,
                              ["sh", "make-boot-files", system.release, "/mnt"], Path("/run/guest"))
    sandbox.run_quietly(command, output.parent / ".log",
                        f"cannot make the boot files for Linux {system.release}")
