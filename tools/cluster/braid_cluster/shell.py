# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster shell`: runs the root's ssh against an sshd on a guest's serial port."""

import fcntl
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import fault_socket, layout, log_directory, root, sandbox, settings
from .messages import STATUS_USAGE, Failure

_OPTIONS = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR",
            "KexAlgorithms=curve25519-sha256", "ProxyUseFdpass=yes")


def shell(logs: Path | None, node: int, command: Sequence[str]) -> int:
    directory, name = fault_socket.find_logs(logs), settings.node_name(node)
    path = layout.shell_socket(name)
    if not (directory / f"{name}-console.log").exists():
        raise Failure(f"the run has no {name}", STATUS_USAGE)
    options = [*_OPTIONS, f"ProxyCommand=python3 -B -m {__name__} {path}"]
    line = '. /etc/braid-cluster/workdir && cd "$workdir" && exec '
    argv = ["ssh", "-F", "none", *(f"-o{option}" for option in options),
            "-t" if sys.stdin.isatty() and sys.stdout.isatty() else "-T", f"root@{name}",
            line + shlex.join(["env", "--", *command] if command else ["bash", "--login"])]
    mounts = [sandbox.Mount(layout.TOOL, layout.PYTHON),
              sandbox.Mount(log_directory.private(directory), layout.PRIVATE)]
    # A serial port carries one session, so the console log serves as the node's lock file.
    with open(directory / f"{name}-console.log") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"{name} has a shell already (enter another node, and run "
                          f"`ssh {name}` there)") from None
        return subprocess.call(sandbox.command(root.obtain(), mounts, argv, layout.PYTHON,
                                               {"TERM": os.environ.get("TERM", "dumb")},
                                               as_root=True))


def _proxy_command(path: str) -> None:
    """ssh's ProxyCommand: connects to the port, and passes ssh the descriptor."""
    with socket.socket(socket.AF_UNIX) as port:
        try:
            port.connect(path)
        except OSError as error:
            sys.exit(f"braid-cluster: the guest is not running: {error.strerror}")
        socket.send_fds(socket.socket(fileno=sys.stdout.fileno()), [b"\0"], [port.fileno()])


if __name__ == "__main__":
    _proxy_command(sys.argv[1])
