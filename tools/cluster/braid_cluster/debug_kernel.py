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
    # The cache key omits the base root, so that a change to that does not force so long a build.
    entry = cache.area("debug-kernels") / cache.digest(root.SUITE, cache.digest_tree(_RECIPE))
    return cache.obtain(entry, "building the debug kernel",
                        lambda partial: _build(base, partial), keep=2)


def _build(base: Path, output: Path) -> None:
    # The work directory survives an interruption, so that the build can resume.
    work, log = output.parent / ".work", output.parent / ".log"
    work.mkdir(exist_ok=True)
    say(f"building the debug kernel; this takes ten minutes or more, once (see {log})")
    mounts = [sandbox.writable(work, Path("/mnt/work")), sandbox.writable(output, Path("/mnt/out")),
              sandbox.Mount(_RECIPE, Path("/run/recipe"))]
    command = sandbox.online(base, mounts, ["sh", "/run/recipe/build", "/mnt/work", "/mnt/out"])
    sandbox.run_quietly(command, log,
                        "cannot build the debug kernel (it needs a Debian mirror, and 4 GB free)")
    shutil.rmtree(work)
