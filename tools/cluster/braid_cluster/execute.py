# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster exec`: runs a command on the host, in the guests' root file system."""

import os
from collections.abc import Sequence

from . import host, kernel, sandbox, workdir
from .layout import CHECKOUT
from .software import Software


def execute(software: Software, argv: Sequence[str]) -> int:
    host.check_sandbox()
    system = kernel.obtain(software.kernel, software.packages)
    directory = workdir.current(system.root)
    mounts = [sandbox.writable(directory, directory), *workdir.check(system.root, software.mounts)]
    if not CHECKOUT.is_relative_to(directory):
        mounts.append(sandbox.Mount(CHECKOUT, CHECKOUT))
    environment = {"KDIR": f"/lib/modules/{system.release}/build",
                   "TERM": os.environ.get("TERM", "dumb"), **software.environment}
    command = sandbox.command(system.root, mounts, argv, directory, environment)
    return sandbox.call_privately(command)
