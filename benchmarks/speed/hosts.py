# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The two ranks' hosts: one network namespace for loopback, or two that a veth pair joins."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.harness.namespaces import Namespace

_LOSS = """
table inet loss {
    chain input {
        type filter hook prerouting priority 0
        meta l4proto { tcp, udp } numgen random mod 1000 < %d drop
    }
}
"""

# Open MPI starts its daemon with this, and needs it to have a host name of its own.
_REMOTE_SHELL = """#!/bin/sh
shift
exec nsenter --target=%d --net unshare --uts sh -c "hostname second && $*"
"""


@dataclass(frozen=True)
class Hosts:
    directory: Path
    interface: str
    namespaces: Sequence[Namespace]
    addresses: Sequence[str]

    def on(self, rank: int, *command: object) -> list[object]:
        return [*self.namespaces[rank].prefix, *command]

    def mpirun(self, *options: object, wrapper: Sequence[object] = ()) -> list[object]:
        return self.on(0, "env", f"TMPDIR={self.directory}", *wrapper, "mpirun",
                       "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                       "--mca", "plm_rsh_agent", self.directory / "remote-shell",
                       "--mca", "btl_tcp_if_include", self.interface, *options)


def pinned(rank: int) -> list[object]:
    """A rank and its threads get one CPU, as under mpirun's default binding."""
    cpus = sorted(os.sched_getaffinity(0))
    return ["taskset", "--cpu-list", cpus[rank % len(cpus)]]


def _join_by_bridge(bridge: Namespace, ends: Sequence[Namespace], mtu: int) -> None:
    """The bridge cuts each GSO batch into the packets of a wire, so that a loss takes only one."""
    bridge.ip("link add switch up type bridge")
    for index, host in enumerate(ends):
        bridge.ip(f"link add port{index} mtu {mtu} gso_max_segs 1 master switch up "
                  f"type veth peer eth0 mtu {mtu} netns {host.pid}")


@contextlib.contextmanager
def hosts(directory: Path, mtu: int | None = None, loss: float = 0) -> Iterator[Hosts]:
    """With an MTU the hosts are joined by veth, and without one they share loopback."""
    with contextlib.ExitStack() as stack:
        first = second = stack.enter_context(contextlib.closing(Namespace()))
        interface, addresses = "lo", ["127.0.0.1"] * 2
        if mtu:
            second = stack.enter_context(contextlib.closing(Namespace(first)))
            interface, addresses = "eth0", ["10.0.0.1", "10.0.0.2"]
            if loss:
                _join_by_bridge(stack.enter_context(contextlib.closing(Namespace(first))),
                                (first, second), mtu)
            else:
                first.ip(f"link add eth0 mtu {mtu} type veth "
                         f"peer eth0 mtu {mtu} netns {second.pid}")
            for host, address in zip((first, second), addresses):
                host.ip("link set eth0 up", f"address add {address}/24 dev eth0")
        for host in {first, second}:
            host.ip("link set lo up")
            host.await_links()
            if loss:
                host.run("nft", "-f", "-", script=_LOSS % round(1000 * loss))
        shell = directory / "remote-shell"
        shell.write_text(_REMOTE_SHELL % second.pid)
        shell.chmod(0o755)
        yield Hosts(directory, interface, (first, second), addresses)
