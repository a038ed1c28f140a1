# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Building the debug kernel, since Debian ships none with KASAN or lockdep."""

import shutil
from pathlib import Path

from . import cache, root, sandbox
from .layout import TOOL
from .messages import say

_RECIPE = TOOL / "debug-kernel"


def obtain(base: Path) -> Path:
    """Returns a tree of the kernel, its modules and its headers, to be laid over a root."""
    # Not named for the base: another package there is no reason for so long a build.
    entry = cache.area("debug-kernels") / cache.digest(root.SUITE, cache.digest_tree(_RECIPE))
    return cache.obtain(entry, "building the debug kernel",
                        lambda partial: _build(base, partial), keep=2)


def _build(base: Path, folder: Path) -> None:
    # It outlasts an interrupted build, which then carries on where it stopped.
    work, log = folder.parent / ".work", folder.parent / ".log"
    work.mkdir(exist_ok=True)
    say(f"building the debug kernel; this takes ten minutes or more, once (see {log})")
    mounts = [sandbox.writable(work, Path("/mnt/work")), sandbox.writable(folder, Path("/mnt/out")),
              sandbox.Mount(_RECIPE, Path("/run/recipe"))]
    command = sandbox.online(base, mounts, ["sh", "/run/recipe/build", "/mnt/work", "/mnt/out"])
    sandbox.run_quietly(command, log,
                        "cannot build the debug kernel (it needs a Debian mirror, and 4 GB free)")
    shutil.rmtree(work)
