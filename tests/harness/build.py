# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Builds what a test asks for, once a session, with warnings as errors."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

from .process import Process

ROOT = Path(__file__).resolve().parents[2]
BRAID_CLUSTER = ROOT / "tools/braid-cluster"
OUTPUT = Path(os.environ.get("BRAID_TEST_BUILD", ROOT / "build")).resolve() / "test"
SANITIZED = OUTPUT / "sanitized"

# The first use of braid-cluster downloads and builds the guests' root.
SET_UP_TIMEOUT = 1800

_PLAIN_FLAGS = "CFLAGS=-O2 -g -Werror"
_SANITIZED_FLAGS = ("CFLAGS=-O1 -g -Werror -fno-omit-frame-pointer "
                    "-fsanitize=address,undefined -fno-sanitize-recover=all")
# ThreadSanitizer warns that it does not model fences. Ours only order stores before loads.
_THREAD_FLAGS = "CFLAGS=-O0 -g -Werror -fsanitize=thread -Wno-tsan"
_MAKE = ("make", "--silent", f"--jobs={len(os.sched_getaffinity(0))}", f"--directory={ROOT}")


def run(*argv, folder=ROOT, env=None, timeout=SET_UP_TIMEOUT):
    """Runs one of the host's tools to its end, and returns its Result."""
    with tempfile.TemporaryDirectory() as logs:
        process = Process(argv, {**os.environ, **(env or {})}, folder, f"{logs}/tool", timeout)
        try:
            return process.wait()
        finally:
            process.kill()


def make(*arguments):
    return run(*_MAKE, *arguments)


@functools.cache
def sanitized(target):
    """The path of a file built with ASan and UBSan, such as "bin/braid-nic"."""
    make(f"O={SANITIZED}", _SANITIZED_FLAGS, SANITIZED / target).check()
    return SANITIZED / target


@functools.cache
def thread_sanitized(target):
    """The path of a file built with ThreadSanitizer."""
    folder = OUTPUT / "thread-sanitized"
    make(f"O={folder}", _THREAD_FLAGS, folder / target).check()
    return folder / target


def make_plain(*arguments):
    """Runs make on the build that has no sanitizers."""
    return make(f"O={OUTPUT / 'plain'}", _PLAIN_FLAGS, *arguments)


@functools.cache
def installed():
    """The prefix of an ordinary `make install`, which other people's programs can load."""
    prefix = OUTPUT / "installed"
    shutil.rmtree(prefix, ignore_errors=True)
    make_plain("install", f"PREFIX={prefix}").check()
    return prefix


def make_for_guests(*arguments, kernel=None):
    """Runs make with the guests' compilers. Returns the Result; the output is in OUTPUT/guest."""
    folder = OUTPUT / "guest"
    folder.mkdir(parents=True, exist_ok=True)
    return run(BRAID_CLUSTER, "exec", *([f"--kernel={kernel}"] if kernel else []), "--", *_MAKE,
               f"O={folder}", *arguments, folder=folder)


@functools.cache
def for_guests(target):
    """The path of a file built for the guests, such as "tests/programs/stream"."""
    path = OUTPUT / "guest" / target
    make_for_guests(_PLAIN_FLAGS, path).check()
    return path


def kernel_module(name, scratch, kernel=None):
    """The path of tests/module/NAME.c, built for the guests in a folder under scratch."""
    folder = shutil.copytree(ROOT / "tests/module", scratch / "module")
    run(BRAID_CLUSTER, "exec", *([f"--kernel={kernel}"] if kernel else []), "--", "sh", "-c",
        f'make -C "$KDIR" M="$PWD" {name}.ko', folder=folder).check()
    return folder / f"{name}.ko"
