# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Machines with soft NICs, on the hosts of a network of namespaces."""

import contextlib

from . import namespaces
from .machine import Host


class NamespacedHost(Host):
    def __init__(self, name, folder, namespace):
        super().__init__(name, folder, faults=None)
        self._namespace = namespace

    def start(self, *argv, env=None, **options):
        env = {"FI_BRAID_DEVICE": f"soft:{namespaces.INTERFACE}", **(env or {})}
        return super().start(*self._namespace.prefix, *argv, env=env, **options)


class Site:
    """A network, and a machine on each of its hosts."""

    def __init__(self, stack, folder, layout):
        self.network = stack.enter_context(contextlib.closing(namespaces.Network(layout)))
        self.machines = [
            stack.enter_context(contextlib.closing(NamespacedHost(f"host{rank}", folder, host)))
            for rank, host in enumerate([self.network.receiver, *self.network.senders])]
