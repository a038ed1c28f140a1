# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The Unix socket by which `braid-cluster fault` on the host finds a run.

The socket is in the abstract namespace, so that it disappears however the run ends. Such a socket
has no permissions, so each side checks the other's user id.
"""

import os
import re
import socket
import struct
from pathlib import Path

from . import cache, log_directory
from .messages import STATUS_USAGE, Failure

_CREDENTIALS = struct.Struct("iII")  # struct ucred


def address(directory: Path, logs: Path) -> str:
    return f"{_prefix()}/{cache.digest(str(directory))}/{log_directory.private(logs).name}"


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen()
    return listener


def connect(logs: Path | None) -> socket.socket:
    """Connects to the run that has these logs, or else to the one in the current directory."""
    name = _find(logs)
    run = socket.socket(socket.AF_UNIX)
    run.connect(f"\0{name}")
    if not is_same_user(run):
        raise Failure(f"the socket @{name} belongs to another user")
    return run


def find_logs(logs: Path | None) -> Path:
    """Returns the log directory of the run that connect() would choose."""
    return log_directory.logs_of(Path(_find(logs)).name)


def is_same_user(peer: socket.socket) -> bool:
    _, user, _ = _CREDENTIALS.unpack(
        peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return bool(user == os.getuid())


def _prefix() -> str:
    return f"braid-cluster/{os.getuid()}"


def _find(logs: Path | None) -> str:
    if logs:
        directory = logs if logs.is_dir() else cache.area("logs") / logs.name
        wanted = rf"\w+/{log_directory.private(directory).name}"
    else:
        wanted = rf"{cache.digest(str(Path.cwd()))}/\w+"
    sockets = Path("/proc/net/unix").read_text(errors="replace")
    names: list[str] = sorted(set(re.findall(rf" @({_prefix()}/{wanted})$", sockets, re.MULTILINE)))
    if len(names) > 1:
        runs = ", ".join(str(log_directory.logs_of(Path(name).name)) for name in names)
        raise Failure(f"several runs share this directory (choose with --run: {runs})",
                      STATUS_USAGE)
    if not names:
        raise Failure(f"no run with the logs {logs} is under way" if logs else
                      f"no run is under way in {Path.cwd()} (change to the directory where it was "
                      "started, or name its log directory with --run)")
    return names[0]
