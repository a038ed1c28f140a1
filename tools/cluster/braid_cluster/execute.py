# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster exec`: runs a command on the host, in the guests' root file system."""

import os
from collections.abc import Sequence

from . import host, sandbox, settings, software, workdir
from .layout import CHECKOUT, STACK

# As in the guests, mpirun takes any number of ranks, and they use Braid: here, the soft NIC.
_ONE_HOST = {
    "FI_BRAID_DEVICE": "soft:lo",
    "FI_BRAID_TIMEOUT": "default",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_btl_base_warn_component_unused": "0",
}


def execute(wanted: software.Software, argv: Sequence[str]) -> int:
    host.check_sandbox()
    installed = software.obtain(wanted)
    directory = workdir.current(installed.root)
    mounts = [sandbox.writable(directory, directory), *workdir.check(installed.root, wanted.mounts)]
    if not any(CHECKOUT.is_relative_to(mount.target) for mount in mounts):
        mounts.append(sandbox.Mount(CHECKOUT, CHECKOUT))
    environment = settings.environment_with({
        **settings.braid_run_choices(installed.stack), **_ONE_HOST,
        "KDIR": f"/lib/modules/{installed.system.release}/build",
        "TERM": os.environ.get("TERM", "dumb"), **wanted.environment})
    return sandbox.call_privately(sandbox.command(
        installed.root, [sandbox.Mount(installed.stack, STACK), *mounts], argv, directory,
        environment))
