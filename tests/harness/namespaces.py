# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Hosts in network namespaces, for tests and benchmarks. A Network has shaped ECMP paths:

    sender 0 --+           +-- path0 --+
    sender 1 --+-- near ---+-- path1 --+--- far -- receiver
    ...        +  (router) +-- ...   --+  (router)

A Bottleneck has one path, which may be long:

    sender -- (delay line) -- router -- receiver

The namespaces need no privilege and have no name. Each is held by a process that ends when its
standard input closes, so they disappear even if the test is killed.
"""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATHS = 4
INTERFACE = "eth0"  # of every host

_ENVIRONMENT = {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
_LINK_TIMEOUT = 10  # seconds
_BURST = "16kb"  # more than a jumbo frame
_QUEUE = "128kb"  # 10 ms at 100 Mbit/s
# Both ends of a veth have one MAC address, so there is no ARP, which would take seconds to recover
# from a black hole. GSO is off, so queues and receivers see single packets, as from a real wire.
_WIRE = "address 02:00:00:00:00:01 gso_max_segs 1"
# Frames are not addressed to a delay line's ports, so the IP stack behind them ignores them.
_LINE_PORT = "address 02:00:00:00:00:02 gso_max_segs 1"

_FEATURE_TEST = """
    ip link add one type veth peer name two
    tc qdisc add dev one root tbf rate 1mbit burst 16kb limit 16kb
    tc qdisc add dev two root blackhole
    echo 1 > /proc/sys/net/ipv4/fib_multipath_hash_policy
    echo 1 > /proc/sys/net/ipv6/fib_multipath_hash_policy
"""


def why_unavailable() -> str | None:
    """Returns why this machine cannot build such a network, or None if it can."""
    try:
        _run("unshare", "--map-root-user", "--net", "sh", "-ec", _FEATURE_TEST)
    except (OSError, RuntimeError) as error:
        return f"this needs user namespaces, iproute2, veth, tbf, IPv6 and ECMP: {error}"
    return None


def _run(*argv: str, script: str = "") -> str:
    result = subprocess.run(argv, input=script, env=_ENVIRONMENT, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{argv[0]}: {result.stderr.strip()}")
    return result.stdout


class Namespace:
    """A network namespace. It shares any sibling's user namespace, so that a veth can join them."""

    def __init__(self, sibling: "Namespace | None" = None) -> None:
        unshare = (*sibling.prefix, "unshare") if sibling else ("unshare", "--map-root-user")
        self._holder = subprocess.Popen([*unshare, "--net", "sh", "-c", "echo && exec cat"],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout
        # Until the holder prints its line, it may still be in the host's network namespace.
        if not self._holder.stdout.readline():
            self.close()
            raise RuntimeError("cannot make a network namespace")
        self.pid = self._holder.pid
        # A command with this prefix runs inside the namespace.
        self.prefix: tuple[str, ...] = ("nsenter", f"--target={self.pid}", "--user", "--net",
                                        "--preserve-credentials")

    def close(self) -> None:
        self._holder.communicate()

    def run(self, *argv: str, script: str = "") -> str:
        return _run(*self.prefix, *argv, script=script)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", script="\n".join(commands) + "\n")

    def counter(self, name: str) -> int:
        """Reads a kernel network counter, by its name in nstat."""
        report = self.run("nstat", "--json", "--zeros", "--ignore", "--noupdate", name)
        return int(json.loads(report)["kernel"][name])

    @contextlib.contextmanager
    def qdisc_reader(self) -> Iterator[Callable[[], dict[str, Any]]]:
        """Gives a function that returns tc's statistics by interface, and starts no process."""
        with subprocess.Popen([*self.prefix, "tc", "-statistics", "-json", "-batch", "-"],
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=_ENVIRONMENT,
                              text=True, bufsize=1) as tc:
            def read() -> dict[str, Any]:
                assert tc.stdin and tc.stdout
                tc.stdin.write("qdisc show\n")
                return {qdisc["dev"]: qdisc for qdisc in json.loads(tc.stdout.readline())}

            yield read

    def await_links(self) -> None:
        """Waits for every veth, since the kernel starts its qdisc some time after it is set up."""
        deadline = time.monotonic() + _LINK_TIMEOUT
        while any(link["operstate"] != "UP"
                  for link in json.loads(self.run("ip", "-json", "link", "show", "type", "veth"))):
            if time.monotonic() > deadline:
                raise RuntimeError("a veth link did not come up")


def _add_veth(one: Namespace, name: str, other: Namespace, other_name: str, mtu: int = 1500,
              other_wire: str = _WIRE) -> None:
    one.ip(f"link add {name} mtu {mtu} {_WIRE} type veth "
           f"peer name {other_name} mtu {mtu} {other_wire} netns {other.pid}")
    for namespace, device in (one, name), (other, other_name):
        namespace.ip(f"link set {device} arp off up")


@dataclass(frozen=True)
class Layout:
    senders: int = 1
    mbits: int | None = 100  # the rate of each path in each direction, or None for no limit
    ipv6: bool = False
    sender_mtu: int = 1500
    path_mtu: int = 1500
    receiver_mtu: int = 1500


class Network:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._subnets = 0
        with contextlib.ExitStack() as stack:
            self.near_router = stack.enter_context(contextlib.closing(Namespace()))
            self.far_router, self.receiver, *self.senders = (
                stack.enter_context(contextlib.closing(Namespace(self.near_router)))
                for _ in range(2 + layout.senders))
            self._connect()
            self._namespaces = stack.pop_all()

    def close(self) -> None:
        self._namespaces.close()

    def carried(self) -> list[int]:
        """Returns how many bytes the receiver's router has received on each path."""
        table = Path(f"/proc/{self.far_router.pid}/net/dev").read_text()
        received = {name: int(size) for name, size in re.findall(r"(\w+): *(\d+)", table)}
        return [received[f"path{path}"] for path in range(PATHS)]

    def fragments(self) -> int:
        """Returns how many IP fragments the hosts have received."""
        return sum(host.counter("IpReasmReqds") + host.counter("Ip6ReasmReqds")
                   for host in (self.receiver, *self.senders))

    def black_hole(self, path: int) -> None:
        """Silently drops every packet on the path, in both directions. Routes do not change."""
        self._set_queue(path, "blackhole")

    def lose_large(self, path: int) -> None:
        """Silently drops packets above 1,000 bytes, since tbf drops what exceeds its burst."""
        self._set_queue(path, f"tbf rate 1gbit burst 1000 limit {_QUEUE}")

    def heal(self, path: int) -> None:
        """Restores the path's normal qdisc."""
        mbits = self.layout.mbits
        self._set_queue(path,
                        f"tbf rate {mbits}mbit burst {_BURST} limit {_QUEUE}" if mbits else "pfifo")

    def _set_queue(self, path: int, queue: str) -> None:
        for router in self.near_router, self.far_router:
            router.run("tc", "qdisc", "replace", "dev", f"path{path}", "root", *queue.split())

    def _connect(self) -> None:
        for router in self.near_router, self.far_router:
            router.run("sh", "-ec", """
                cd /proc/sys/net
                echo 1 | tee ipv4/ip_forward ipv6/conf/all/forwarding ipv?/fib_multipath_hash_policy
                echo 0 | tee ipv4/conf/*/rp_filter
            """)
        nears, fars = zip(*(self._join(self.near_router, f"path{path}", self.far_router,
                                       f"path{path}", self.layout.path_mtu)
                            for path in range(PATHS)))
        self._route(self.near_router, fars)
        self._route(self.far_router, nears)
        self._attach(self.receiver, self.far_router, self.layout.receiver_mtu)
        for sender in self.senders:
            self._attach(sender, self.near_router, self.layout.sender_mtu)
        for path in range(PATHS):
            self.heal(path)
        for namespace in self.near_router, self.far_router, self.receiver, *self.senders:
            namespace.await_links()

    def _attach(self, host: Namespace, router: Namespace, mtu: int) -> None:
        _, gateway = self._join(host, INTERFACE, router, f"port{self._subnets}", mtu)
        self._route(host, [gateway])
        host.ip("link set lo up")

    def _route(self, namespace: Namespace, gateways: Sequence[str]) -> None:
        everywhere = "::/0" if self.layout.ipv6 else "0.0.0.0/0"
        namespace.ip(f"route add {everywhere}"
                     + "".join(f" nexthop via {gateway}" for gateway in gateways))

    def _join(self, one: Namespace, name: str, other: Namespace, other_name: str,
              mtu: int) -> tuple[str, str]:
        """Makes a link with a subnet of its own, and returns the addresses of its ends."""
        self._subnets += 1
        subnet, length = ((f"fd00:{self._subnets}::", "64 nodad") if self.layout.ipv6
                          else (f"10.0.{self._subnets}.", "24"))
        _add_veth(one, name, other, other_name, mtu)
        for number, namespace, device in (1, one, name), (2, other, other_name):
            namespace.ip(f"address add {subnet}{number}/{length} dev {device}")
        return f"{subnet}1", f"{subnet}2"


class Bottleneck:
    """The router's port towards the receiver has a rate, and a tail-drop queue of `queue` bytes.

    The delay line comes before the router, so that the rate smooths the bursts in which a delay
    line catches up after waiting for a CPU.
    """

    RECEIVER = "10.0.2.1"

    def __init__(self, mbits: int | None, queue: int, rtt_ms: int = 0,
                 delay_line: Path | None = None, tbf: bool = True) -> None:
        """A round trip above zero needs the path of benchmarks/delay_line.c's program.

        Without tbf, that program applies the rate and the queue in the router's place.
        """
        self._line: subprocess.Popen[str] | None = None
        with contextlib.ExitStack() as stack:
            self.router = stack.enter_context(contextlib.closing(Namespace()))
            self.receiver, self.sender = self.hosts = [
                stack.enter_context(contextlib.closing(Namespace(self.router))) for _ in range(2)]
            _add_veth(self.receiver, INTERFACE, self.router, "far")
            if rtt_ms:
                assert delay_line
                shaping = [str(mbits), str(queue)] if mbits and not tbf else []
                self._start_delay_line(stack, delay_line, f"{rtt_ms * 500}us", *shaping)
            else:
                _add_veth(self.sender, INTERFACE, self.router, "near")
            self._route()
            if mbits and tbf:
                # The bucket holds half a millisecond, or late timers would lower the rate.
                burst = max(16 << 10, mbits * 1000 // 16)
                self.router.run("tc", "qdisc", "add", "dev", "far", "root", "tbf", "rate",
                                f"{mbits}mbit", "burst", str(burst), "limit", str(queue))
            for namespace in self.router, *self.hosts:
                namespace.await_links()
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def stop_delay_line(self) -> tuple[int, float]:
        """Returns the line's drops, and the seconds by which the mean round trip was too long."""
        if not self._line:
            return 0, 0.0
        report, _ = self._line.communicate()
        if self._line.returncode:
            raise RuntimeError("the delay line failed")
        drops, lateness = map(int, report.split())
        return drops, lateness / 1e9

    def _start_delay_line(self, stack: contextlib.ExitStack, program: Path, *options: str) -> None:
        line = stack.enter_context(contextlib.closing(Namespace(self.router)))
        _add_veth(self.sender, INTERFACE, line, "one", other_wire=_LINE_PORT)
        _add_veth(self.router, "near", line, "two", other_wire=_LINE_PORT)
        line.await_links()
        self._line = subprocess.Popen([*line.prefix, program, "one", "two", *options],
                                      stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        stack.enter_context(self._line)
        stack.callback(self._line.kill)
        assert self._line.stdout
        if not self._line.stdout.readline():
            raise RuntimeError("the delay line did not start")

    def _route(self) -> None:
        self.router.run("sh", "-ec", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        for subnet, host, port in ("10.0.1", self.sender, "near"), ("10.0.2", self.receiver, "far"):
            self.router.ip(f"address add {subnet}.2/24 dev {port}")
            host.ip(f"address add {subnet}.1/24 dev {INTERFACE}", "link set lo up",
                    f"route add default via {subnet}.2")
