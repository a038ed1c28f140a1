# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Builds what a test asks for, at most once in a pytest run, with warnings as errors."""

import functools
import os
import shutil
import tempfile
import threading
from pathlib import Path

from .process import Process

ROOT = Path(__file__).resolve().parents[2]
BRAID_CLUSTER = ROOT / "tools/braid-cluster"
OUTPUT = Path(os.environ.get("BRAID_TEST_BUILD", ROOT / "build")).resolve() / "test"
SANITIZED = OUTPUT / "sanitized"

# The first use of braid-cluster downloads and builds the guests' root.
SET_UP_TIMEOUT = 1800

# Setting CFLAGS would turn off the Makefile's -O3 -flto, so -Werror goes in other variables. They
# are set in the environment, where the Makefile can still add to them.
_DEFAULT_BUILD = ("env", "--unset=CFLAGS", "CPPFLAGS=-Werror", "LDFLAGS=-Werror")
_SANITIZED_FLAGS = ("CFLAGS=-O1 -g -Werror -fno-omit-frame-pointer "
                    "-fsanitize=address,undefined -fno-sanitize-recover=all")
# ThreadSanitizer warns that it does not model fences. The warning is off, since the fences in
# Braid only order stores before loads.
_THREAD_FLAGS = "CFLAGS=-O0 -g -Werror -fsanitize=thread -Wno-tsan"
_MAKE = ("make", "--silent", f"--jobs={len(os.sched_getaffinity(0))}", f"--directory={ROOT}")
# A test's threads may ask for one file at once, and one must not link it while another runs it.
_MAKE_LOCK = threading.Lock()


def run(*argv, directory=ROOT, env=None, timeout=SET_UP_TIMEOUT):
    """Runs a command on the host until it ends, and returns its Result."""
    with tempfile.TemporaryDirectory() as logs:
        process = Process(argv, {**os.environ, **(env or {})}, directory, f"{logs}/tool", timeout)
        try:
            return process.wait()
        finally:
            process.kill()


def make(*arguments):
    with _MAKE_LOCK:
        return run(*_MAKE, *arguments)


@functools.cache
def sanitized(target):
    """Returns the path of a file built with ASan and UBSan, such as "bin/braid-nic"."""
    make(f"O={SANITIZED}", _SANITIZED_FLAGS, SANITIZED / target).check()
    return SANITIZED / target


@functools.cache
def thread_sanitized(target):
    """Returns the path of a file built with ThreadSanitizer."""
    directory = OUTPUT / "thread-sanitized"
    make(f"O={directory}", _THREAD_FLAGS, directory / target).check()
    return directory / target


def make_plain(*arguments):
    """Runs make on the build that ships: the Makefile's default flags, and no sanitizer."""
    return run(*_DEFAULT_BUILD, *_MAKE, f"O={OUTPUT / 'plain'}", *arguments)


@functools.cache
def plain(target):
    """Returns the path of a file of the build that ships, such as "tests/programs/stream"."""
    path = OUTPUT / "plain" / target
    make_plain(path).check()
    return path


@functools.cache
def installed():
    """Returns the prefix of a `make install` of the build that ships, for third-party programs."""
    prefix = OUTPUT / "installed"
    shutil.rmtree(prefix, ignore_errors=True)
    make_plain("install", f"PREFIX={prefix}").check()
    return prefix


def make_for_guests(*arguments, kernel=None, prefix=()):
    """Runs make with the guests' compilers, building into OUTPUT/guest, and returns the Result."""
    directory = OUTPUT / "guest"
    directory.mkdir(parents=True, exist_ok=True)
    return run(BRAID_CLUSTER, "exec", *([f"--kernel={kernel}"] if kernel else []), "--", *prefix,
               *_MAKE, f"O={directory}", *arguments, directory=directory)


@functools.cache
def for_guests(target):
    """Returns the path of a file built for the guests, such as "tests/programs/stream"."""
    path = OUTPUT / "guest" / target
    make_for_guests(path, prefix=_DEFAULT_BUILD).check()
    return path


def kernel_module(name, scratch, kernel=None):
    """Builds tests/driver/module/NAME.c for the guests, under scratch, and returns NAME.ko."""
    directory = shutil.copytree(ROOT / "tests/driver/module", scratch / "module")
    run(BRAID_CLUSTER, "exec", *([f"--kernel={kernel}"] if kernel else []), "--", "sh", "-c",
        f'make -C "$KDIR" M="$PWD" {name}.ko', directory=directory).check()
    return directory / f"{name}.ko"
