# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The soft NIC among the guests' files, since fabtests needs a newer libfabric than hosts have."""

import os
import shutil

from harness import build
from harness.machine import Host
from harness.process import Process


class Native(Host):
    """Runs commands under `braid-cluster exec`, which shows them the shared folder."""

    def __init__(self, name, folder, shared):
        super().__init__(name, folder, faults=None)
        # fi_multinode's port is fixed, so each session has a loopback address of its own.
        self.address = ".".join(map(str, (127, *os.getpid().to_bytes(3, "big"))))
        self._shared = shared
        self._providers = shared / "providers"
        if not self._providers.exists():
            provider = build.for_guests("lib/libfabric/libbraid-fi.so")
            shutil.copytree(provider.parent, self._providers)

    def _spawn(self, argv, env, logs, timeout):
        settings = [f"{name}={value}" for name, value in env.items() if value is not None]
        return Process([build.BRAID_CLUSTER, "exec", "--", "env", f"--chdir={self.folder}",
                        f"FI_PROVIDER_PATH={self._providers}", *settings, *argv],
                       os.environ, self._shared, logs, timeout)
