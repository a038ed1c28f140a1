# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Building Braid from the checkout, with the root's compilers."""

import os
import shutil
from pathlib import Path

from . import cache, sandbox
from .kernel import System
from .layout import BRAID_RUN_OUTPUT, CHECKOUT, STACK
from .messages import say

# Fixed paths, since make cannot cope with every name that a directory may have.
_SOURCE = Path("/run/source")
_OBJECTS = Path("/run/objects")

_WORK = "building the stack"


def obtain(system: System) -> Path:
    """Brings the build up to date, and returns a copy that later builds leave alone."""
    # An installed source tree is keyed by its content, since a package upgrade can give new files
    # old dates, which make would not notice.
    is_installed = not (CHECKOUT / "tests").exists()
    source = cache.digest_tree(CHECKOUT) if is_installed else str(CHECKOUT)
    name = cache.digest(source, system.toolchain)
    build = cache.obtain(cache.area("builds") / name, _WORK, lambda _: None, keep=8)
    with cache.locked(build, _WORK):
        installed = _build(system, build)

        def copy(partial: Path) -> None:
            shutil.copytree(installed, partial, symlinks=True, dirs_exist_ok=True)

        entry = cache.area("stacks") / cache.digest_tree(installed)
        return cache.obtain(entry, _WORK, copy, keep=4)


def _build(system: System, build: Path) -> Path:
    objects, installed = build / "objects", build / "installed"
    module = objects / "kernel" / system.release / "braid.ko"
    if not module.exists():
        say(f"building the stack for Linux {system.release}")
    if installed.exists():
        shutil.rmtree(installed)
    installed.mkdir()
    objects.mkdir(exist_ok=True)
    mounts = [sandbox.Mount(CHECKOUT, _SOURCE), sandbox.writable(objects, _OBJECTS),
              sandbox.writable(installed, STACK)]
    make = ["make", "--silent", f"--jobs={len(os.sched_getaffinity(0))}", f"O={_OBJECTS}"]
    for goal in (["install-stack", f"PREFIX={STACK}"],
                 ["module", f"KDIR=/lib/modules/{system.release}/build"]):
        sandbox.run_quietly(sandbox.command(system.root, mounts, make + goal, _SOURCE),
                            build / "make.log", f"`make {goal[0]}` failed in {CHECKOUT}")
    shutil.copy(module, installed)
    # Open MPI's component path has a directory under HOME, so this gives root's home in a guest.
    script = f"HOME=/run/home/root bin/braid-run --print > {BRAID_RUN_OUTPUT}"
    sandbox.run_quietly(sandbox.command(system.root, mounts, ["sh", "-c", script], STACK),
                        build / "make.log", "`braid-run --print` failed")
    for path in installed, *installed.rglob("*"):
        path.chmod(0o755)  # for the guests' ordinary user, whatever the caller's umask
    return installed
