# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Gives the host's key file to braid-nic and braid-switch, and keeps it from the guests."""

import os
from collections.abc import Iterator, Sequence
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
        os.path.isdir(path.parent) and not os.access(path.parent, os.X_OK))


def _find() -> Path | None:
    """Makes the choice of nic/host/key_file.c, which cannot see the host from the sandbox."""
    setting = os.environ.get("FI_BRAID_KEY_FILE", "").strip()
    if setting.lower() in _NONE:
        return None
    if setting.lower() not in ("", "default", "auto"):
        return Path(setting)
    return next(filter(_may_exist, _default_paths()), None)


def _masks(secrets: Sequence[Path], shares: Sequence[sandbox.Mount],
           root: Path) -> Iterator[sandbox.Mount]:
    for secret in {Path(os.path.realpath(path)) for path in secrets if os.path.exists(path)}:
        blank = root / "srv" if secret.is_dir() else Path(os.devnull)
        for share in shares:
            if secret.is_relative_to(source := share.source.resolve()):
                yield sandbox.Mount(blank, share.target / secret.relative_to(source))


def mounts(shares: Sequence[sandbox.Mount], root: Path) -> list[sandbox.Mount]:
    """Returns the mount of the key file, and those that hide keys in the guests' shares.

    A new key replaces the file, and with it any mount on the file. So the directory of a default
    path is hidden whole.
    """
    path = _find()
    if path and not os.path.exists(path):
        raise Failure(f"cannot read the key file {path} (make one with braidctl keygen)")
    directories = [default.parent for default in _default_paths() if os.path.lexists(default)]
    files = [each for each in (*_default_paths(), *([path] if path else []))
             if Path(os.path.realpath(each)).parent not in [d.resolve() for d in directories]]
    return [*_masks([*directories, *files], shares, root),
            *([sandbox.Mount(path.resolve(), layout.KEY_FILE)] if path else [])]


def options() -> list[str]:
    """Returns, in the sandbox, the options for braid-nic and braid-switch."""
    return ["--key-file", str(layout.KEY_FILE) if layout.KEY_FILE.exists() else "none"]
