# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster exec`: a command among the guests' files, with no guest."""

import os
from collections.abc import Sequence

from . import host, kernel, sandbox, workdir
from .layout import CHECKOUT
from .software import Software


def execute(software: Software, argv: Sequence[str]) -> int:
    host.check_sandbox()
    system = kernel.obtain(software.kernel, software.packages)
    folder = workdir.current(system.root)
    mounts = [sandbox.writable(folder, folder), *workdir.check(system.root, software.mounts)]
    if not CHECKOUT.is_relative_to(folder):
        mounts.append(sandbox.Mount(CHECKOUT, CHECKOUT))
    environment = {"KDIR": f"/lib/modules/{system.release}/build",
                   "TERM": os.environ.get("TERM", "dumb"), **software.environment}
    return sandbox.call_privately(sandbox.command(system.root, mounts, argv, folder, environment))
