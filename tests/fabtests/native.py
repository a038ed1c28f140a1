# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the soft NIC in the guests' root with no VM, since fabtests needs libfabric 2."""

import os
import shutil

from harness import build
from harness.machine import Host
from harness.process import Process


class Native(Host):
    """Runs commands under `braid-cluster exec`, with the directory `shared` mounted."""

    def __init__(self, name, directory, shared):
        super().__init__(name, directory, faults=None)
        # fi_multinode's port is fixed, so each pytest run uses a loopback address of its own.
        self.address = ".".join(map(str, (127, *os.getpid().to_bytes(3, "big"))))
        self._shared = shared
        self._providers = shared / "providers"
        if not self._providers.exists():
            provider = build.for_guests("lib/libfabric/libbraid-fi.so")
            shutil.copytree(provider.parent, self._providers)

    def _spawn(self, argv, env, logs, timeout):
        settings = [f"{name}={value}" for name, value in env.items() if value is not None]
        return Process([build.BRAID_CLUSTER, "exec", "--", "env", f"--chdir={self.directory}",
                        f"FI_PROVIDER_PATH={self._providers}", *settings, *argv],
                       os.environ, self._shared, logs, timeout)
