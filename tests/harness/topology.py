# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Machines with soft NICs, one in each host namespace of a namespaces.Network."""

import contextlib

from . import namespaces
from .machine import Host


class NamespacedHost(Host):
    def __init__(self, name, directory, namespace):
        super().__init__(name, directory, faults=None)
        self._namespace = namespace

    def start(self, *argv, env=None, **options):
        env = {"FI_BRAID_DEVICE": f"soft:{namespaces.INTERFACE}", **(env or {})}
        return super().start(*self._namespace.prefix, *argv, env=env, **options)


class Topology:
    """A network, and its machines: first the receiver, then the senders."""

    def __init__(self, stack, directory, layout):
        self.network = stack.enter_context(contextlib.closing(namespaces.Network(layout)))
        self.machines = [
            stack.enter_context(contextlib.closing(NamespacedHost(f"host{rank}", directory, host)))
            for rank, host in enumerate([self.network.receiver, *self.network.senders])]
