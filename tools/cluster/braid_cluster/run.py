# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster run`, outside the sandbox: prepares the files, and starts the supervisor."""

import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from . import (accelerator, boot, cache, fault_socket, host, kernel, key_file, layout, sandbox,
               stack, workdir)
from .messages import say
from .plan import Machines, Plan
from .software import Software

LOGS_KEPT = 20


def run(software: Software, machines: Machines, command: list[str], wanted_accel: str | None,
        timeout: float | None) -> int:
    host.check_sandbox()
    system = kernel.obtain(software.kernel, software.packages)
    directory = workdir.current(system.root)
    shared = workdir.check(system.root, software.mounts)
    shares = [
        sandbox.writable(directory, layout.WORK),
        *(replace(mount, target=layout.MOUNTS / str(index)) for index, mount in enumerate(shared)),
    ]
    keys = key_file.mounts(shares, system.root)
    boot_files = boot.obtain(system)
    accel = accelerator.choose(wanted_accel, system.root, boot_files)
    installed = stack.obtain(system)
    logs = _new_logs()
    plan = Plan(command=command, directory=str(directory), environment=software.environment,
                mounts=[str(mount.target) for mount in shared], machines=machines,
                accelerator=accel, timeout=timeout, logs=str(logs),
                fault_socket=fault_socket.address(directory, logs))
    mounts = [
        sandbox.Mount(layout.TOOL, layout.PYTHON),
        sandbox.Mount(system.root, layout.SHARED_ROOT),
        sandbox.Mount(installed, layout.SHARED_STACK),
        sandbox.Mount(boot_files, layout.BOOT),
        sandbox.writable(logs, layout.LOGS),
        *accelerator.mounts(accel),
        *shares,
        *keys,
    ]
    say(f"{plan.machines.nodes} x Linux {system.release} on {accel}; logs in {logs}")
    supervisor = ["python3", "-B", "-m", f"{__package__}.supervisor"]
    (logs / layout.PLAN.name).write_text(plan.encode())
    return _supervise(sandbox.command(system.root, mounts, supervisor, layout.PYTHON))


def _new_logs() -> Path:
    area = cache.area("logs")
    with cache.locked(area, "removing old logs"):
        logs = cache.hold(Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=area)))
        cache.prune(area, LOGS_KEPT)
    return logs


def _supervise(command: list[str]) -> int:
    # The supervisor ends the run when this pipe closes. It has a session of its own, so that Ctrl-C
    # reaches it and the guests only through the pipe, and they shut down in order.
    theirs, ours = os.pipe()
    supervisor = subprocess.Popen(command, stdin=theirs, start_new_session=True)
    os.close(theirs)
    try:
        return supervisor.wait()
    finally:
        os.close(ours)
        supervisor.wait()
