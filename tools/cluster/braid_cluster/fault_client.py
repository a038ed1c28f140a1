# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster fault` on the host. fault_server.py gives the protocol."""

import contextlib
import sys
from pathlib import Path

from . import fault_socket
from .messages import Failure


def request_fault(logs: Path | None, node: int, nic: int | None, fault: str) -> int:
    """Sends the request, prints the reply, and returns the exit status."""
    words = ["host", *([] if nic is None else [f"--nic={nic}"]), "--", str(node), fault]
    with fault_socket.connect(logs) as run, contextlib.suppress(ConnectionError):
        run.sendall("\0".join([*words, "\n"]).encode(errors="replace"))
        for line in run.makefile(errors="replace"):
            _, kind, text = line.split(" ", 2)
            if kind == "exit":
                return int(text)
            (sys.stdout if kind == "out" else sys.stderr).write(text)
    raise Failure("the run ended before the fault was in force")
