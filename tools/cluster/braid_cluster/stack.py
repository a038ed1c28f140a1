# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Building Braid from the checkout, with the root's compilers."""

import contextlib
import os
import shutil
from functools import partial
from pathlib import Path

from . import cache, sandbox
from .kernel import System
from .layout import BRAID_RUN_OUTPUT, CHECKOUT, STACK
from .messages import say

# Fixed paths, since make cannot cope with every name that a directory may have.
_SOURCE = Path("/run/source")
_OBJECTS = Path("/run/objects")

_WORK = "building the stack"
_INPUTS = ("Makefile", "collective", "kernel", "libbraid", "nic", "provider", "qemu-device",
           "tools", "uapi", "util")


class _SourceChanged(Exception):
    """The source was edited during a build, whose result therefore has no name."""


def source_digest() -> str:
    return cache.digest(*(cache.digest_tree(CHECKOUT / name) for name in _INPUTS))


def obtain(system: System) -> Path:
    """Returns a copy of the build that later builds leave alone.

    It is keyed by the source's content, so that a fresh checkout in CI finds it in the cache.
    """
    while True:
        source = source_digest()
        entry = cache.area("stacks") / cache.digest(source, system.root.name)
        with contextlib.suppress(_SourceChanged):
            return cache.obtain(entry, _WORK, partial(_build_and_copy, system, source), keep=8)


def _build_and_copy(system: System, source: str, output: Path) -> None:
    # An installed source tree gets new objects with each change, since a package upgrade can give
    # new files old dates, which make would not notice.
    is_installed = not (CHECKOUT / "tests").exists()
    name = cache.digest(source if is_installed else str(CHECKOUT), system.toolchain)
    build = cache.obtain(cache.area("builds") / name, _WORK, lambda _: None, keep=8)
    installed = _build(system, build)
    if source_digest() != source:
        raise _SourceChanged
    shutil.copytree(installed, output, symlinks=True, dirs_exist_ok=True)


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
