# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Building Braid from the checkout, with the root's compilers."""

import contextlib
import json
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
_INPUTS = ("Makefile", "collective", "kernel", "libbraid", "nic", "provider", "qemu-device",
           "tools", "uapi", "util")


def _source() -> dict[str, str]:
    return {str(path.relative_to(CHECKOUT)): digest for name in _INPUTS
            for path, digest in cache.digest_files(CHECKOUT / name).items()}


def source_digest() -> str:
    return cache.digest(json.dumps(_source()))


def obtain(system: System) -> Path:
    """Returns a copy of the build that later builds leave alone.

    It is keyed by the source's content, so that a fresh checkout in CI finds it in the cache.
    """
    while True:
        source = _source()
        entry = cache.area("stacks") / cache.digest(json.dumps(source), system.root.name)
        with contextlib.suppress(FileNotFoundError):
            return cache.hold(entry)
        build = cache.obtain(cache.area("builds") / cache.digest(str(CHECKOUT), system.toolchain),
                             _WORK, lambda _: None, keep=8)
        with cache.locked(build, _WORK):
            _drop_misleading_objects(build, source)
            installed = _build(system, build)

            def copy(partial: Path) -> None:
                shutil.copytree(installed, partial, symlinks=True, dirs_exist_ok=True)

            # If the source was edited meanwhile, the build does not match the entry's name.
            if _source() == source:
                return cache.obtain(entry, _WORK, copy, keep=8)


def _drop_misleading_objects(build: Path, source: dict[str, str]) -> None:
    """make misses a changed file that has an old date, as after a package upgrade or an rsync."""
    record = build / "source.json"
    if record.exists():
        before, built_at = json.loads(record.read_text()), record.stat().st_mtime
        if any(before.get(name, digest) != digest and (CHECKOUT / name).stat().st_mtime < built_at
               for name, digest in source.items()):
            shutil.rmtree(build / "objects", ignore_errors=True)
    record.write_text(json.dumps(source))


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
