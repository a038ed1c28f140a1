# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The host's folders that commands see: the current one at its own path, and mounts."""

from collections.abc import Sequence
from pathlib import Path

from . import sandbox
from .messages import STATUS_USAGE, Failure

_KERNEL_FOLDERS = ("/dev", "/proc", "/run", "/sys")
_SYSTEM_TREES = ("/etc", "/usr", "/var")


def current(root: Path) -> Path:
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        raise Failure("the current folder has been deleted (change to another)") from None
    if _hides_system(root, folder):
        raise Failure(f"cannot share {folder}: it would hide the guests' own {folder} "
                      "(run from another folder)")
    return folder


def check(root: Path, mounts: Sequence[sandbox.Mount]) -> list[sandbox.Mount]:
    """Returns them outermost first."""
    for mount in mounts:
        if _hides_system(root, mount.target):
            raise Failure(f"cannot mount {mount.source} on {mount.target}: it would hide the "
                          "guests' own (give another place, as in FOLDER:/opt/NAME)", STATUS_USAGE)
    return sorted(mounts, key=lambda mount: len(str(mount.target)))


def _hides_system(root: Path, folder: Path) -> bool:
    if str(folder) in ("/", *_KERNEL_FOLDERS):
        return True
    hidden = sandbox.inside(root, folder)
    return (any(folder.is_relative_to(tree) for tree in _SYSTEM_TREES)
            and hidden.is_dir() and any(hidden.iterdir()))
