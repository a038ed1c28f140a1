# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Validates the host directories that guests share: the current one, and those of --mount."""

from collections.abc import Sequence
from pathlib import Path

from . import sandbox
from .messages import STATUS_USAGE, Failure

_KERNEL_DIRECTORIES = ("/dev", "/proc", "/run", "/sys")
_SYSTEM_TREES = ("/etc", "/usr", "/var")


def current(root: Path) -> Path:
    try:
        directory = Path.cwd()
    except FileNotFoundError:
        raise Failure("the current directory has been deleted (change to another)") from None
    if _hides_system(root, directory):
        raise Failure(f"cannot share {directory}: it would hide the guests' own {directory} "
                      "(run from another directory)")
    return directory


def check(root: Path, mounts: Sequence[sandbox.Mount]) -> list[sandbox.Mount]:
    """Refuses mounts that would hide system files, and returns the mounts outermost first."""
    for mount in mounts:
        if _hides_system(root, mount.target):
            raise Failure(f"cannot mount {mount.source} on {mount.target}: it would hide the "
                          "guests' own (give another target, as in DIR:/opt/NAME)", STATUS_USAGE)
    return sorted(mounts, key=lambda mount: len(str(mount.target)))


def _hides_system(root: Path, directory: Path) -> bool:
    if str(directory) in ("/", *_KERNEL_DIRECTORIES):
        return True
    hidden = sandbox.inside(root, directory)
    return (any(directory.is_relative_to(tree) for tree in _SYSTEM_TREES)
            and hidden.is_dir() and any(hidden.iterdir()))
