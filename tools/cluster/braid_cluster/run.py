# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster run`, outside the sandbox: prepares the files, and starts the supervisor."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

from . import (accelerator, boot, fault_socket, host, key_file, layout, log_directory, sandbox,
               settings, software, workdir)
from .messages import Failure, say
from .plan import Job, Machines, Plan
from .summary import Summary


def run(wanted: software.Software, machines: Machines, job: Job, wanted_accel: str | None,
        wanted_logs: Path | None) -> int:
    logs = wanted_logs or log_directory.in_cache()
    with log_directory.claimed(logs) as private:
        try:
            supervisor = _prepare(wanted, machines, job, wanted_accel, logs, private)
        except Failure as failure:
            Summary(job.command, failure.status, [str(failure)]).write(logs)
            raise
        return _supervise(supervisor)


def _prepare(wanted: software.Software, machines: Machines, job: Job, wanted_accel: str | None,
             logs: Path, private: Path) -> list[str]:
    """Returns the command that runs the supervisor."""
    host.check_sandbox()
    installed = software.obtain(wanted)
    system, root = installed.system, installed.root
    directory = workdir.current(root)
    shared = workdir.check(root, wanted.mounts)
    shares = [
        sandbox.writable(directory, layout.WORK),
        *(replace(mount, target=layout.MOUNTS / str(index)) for index, mount in enumerate(shared)),
    ]
    keys = key_file.mounts(shares, root)
    boot_files = boot.obtain(system)
    accel = accelerator.choose(wanted_accel, system.root, boot_files)
    plan = Plan(job=job, directory=str(directory), environment=wanted.environment,
                mounts=[str(mount.target) for mount in shared], machines=machines,
                accelerator=accel, kernel=system.release, mpi=wanted.mpi, logs=str(logs),
                fault_socket=fault_socket.address(directory, logs))
    (private / layout.PLAN.name).write_text(plan.encode())
    (private / "hosts").write_text("\n".join([*settings.hosts(machines), ""]))
    mounts = [
        sandbox.Mount(layout.TOOL, layout.PYTHON),
        sandbox.Mount(root, layout.SHARED_ROOT),
        sandbox.Mount(installed.stack, layout.SHARED_STACK),
        sandbox.Mount(boot_files, layout.BOOT),
        sandbox.Mount(private / "hosts", Path("/etc/hosts")),
        sandbox.writable(logs, layout.LOGS),
        sandbox.writable(logs / layout.CORES.name, layout.CORES),
        sandbox.writable(private, layout.PRIVATE),
        *accelerator.mounts(accel),
        *shares,
        *keys,
    ]
    say(f"{machines.nodes} x Linux {system.release} on {accel}; logs in {logs}")
    # The supervisor's root has no layer, so that a project's software cannot break it.
    return sandbox.command(system.root, mounts,
                           ["python3", "-B", "-m", f"{__package__}.supervisor"], layout.PYTHON)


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
