# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Gives the host's key file to braid-nic and braid-switch, and keeps it from the guests."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from . import layout, sandbox
from .messages import Failure

_NONE = ("none", "0", "n", "no", "false", "off", "disable", "disabled")


def _default_paths() -> list[Path]:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    directory = Path(config) if config.startswith("/") else Path.home() / ".config"
    return [directory / "braid/key", Path("/etc/braid/key")]


def _may_exist(path: Path) -> bool:
    return os.path.lexists(path) or (
        os.path.lexists(path.parent) and not os.access(path.parent, os.X_OK))


def _find() -> Path | None:
    """Makes the choice of nic/host/key_file.c, which cannot see the host from the sandbox."""
    setting = os.environ.get("FI_BRAID_KEY_FILE", "").strip()
    if setting.lower() in _NONE:
        return None
    if setting.lower() not in ("", "default", "auto"):
        return Path(setting)
    return next((path for path in _default_paths() if _may_exist(path)), None)


def _in_guests(path: Path, shares: Sequence[sandbox.Mount]) -> list[Path]:
    """Returns the names by which the guests see a path of the host."""
    real = Path(os.path.realpath(path))
    return [share.target / real.relative_to(source) for share in shares
            if real.is_relative_to(source := share.source.resolve())]


def mounts(shares: Sequence[sandbox.Mount], root: Path) -> list[sandbox.Mount]:
    """Returns the mount of the key file, and those that hide keys in the guests' shares.

    A new key replaces the file, and with it any mount on the file. So only a whole directory can be
    hidden, and it must exist before a key is made in it.
    """
    path = _find()
    if path and not os.path.exists(path):
        raise Failure(f"cannot read the key file {path} (make one with braidctl keygen)")
    hidden = []
    for directory in (default.parent for default in _default_paths()):
        if names := _in_guests(directory, shares):
            with contextlib.suppress(OSError):
                directory.mkdir(parents=True, exist_ok=True)
            hidden += names if os.path.isdir(directory) else []
    for secret in filter(os.path.exists, [*_default_paths(), *([path] if path else [])]):
        if any(name.parent not in hidden for name in _in_guests(secret, shares)):
            raise Failure(f"the guests could read the key file {os.path.realpath(secret)} "
                          "(move it out of the directories that they share)")
    return [*(sandbox.Mount(root / "srv", name) for name in hidden),
            *([sandbox.Mount(path.resolve(), layout.KEY_FILE)] if path else [])]


def options() -> list[str]:
    """Returns, in the sandbox, the options for braid-nic and braid-switch."""
    return ["--key-file", str(layout.KEY_FILE) if layout.KEY_FILE.exists() else "none"]
