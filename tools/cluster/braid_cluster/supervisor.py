# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster run`, in the sandbox: boots the nodes, runs the command, and gives its status."""

import os
import socket
import sys
import time
from collections.abc import Sequence

from . import console, hang, layout, settings
from .events import EventQueue
from .fault_server import FaultServer
from .messages import STATUS_FAILURE, STATUS_TIMEOUT, Failure, say
from .node import BOOT_SECONDS, Node
from .plan import Plan
from .relay import Relay
from .switch import Switch

_STOP_SECONDS = 60


class Interrupted(Exception):
    """braid-cluster was interrupted, so the run must end without reporting a result."""


class Cluster:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._events = EventQueue()
        self._nodes = [Node(plan, index, self._events) for index in range(plan.machines.nodes)]
        for node in self._nodes:
            node.others = [other for other in self._nodes if other is not node]
        self._nics = [nic for node in self._nodes for nic in node.nics]
        self._switch = Switch(plan, self._events)
        self._faults = FaultServer(plan.fault_socket, self._nodes, self._events)
        self._events.start_thread(_wait_for_interrupt)

    def run(self) -> int:
        try:
            try:
                status = self._execute(self._boot())
                self._stop()
            finally:
                for node in self._nodes:
                    node.destroy()
                self._switch.terminate()
            for nic in self._nics:
                nic.check_exit_status()
        except Failure as failure:
            say(str(failure))
            status = failure.status
        for node in self._nodes:
            if status and node.killed:
                say(f"the run failed after `braid-cluster fault {node.name} kill`")
        return STATUS_FAILURE if self._report_consoles() else status

    def _boot(self) -> list[Relay]:
        layout.SOCKETS.mkdir()
        for nic in self._nics:
            nic.start()
        settings.write(self._plan, self._switch.start() if self._plan.machines.switch else {})
        first, *others = self._nodes
        # The Ethernet is a hub in node0's QEMU, with a socket to each other guest.
        ethernet = [socket.socketpair() for _ in others]
        (stdout, guest_stdout), (stderr, guest_stderr) = socket.socketpair(), socket.socketpair()
        first.boot([hub_end for hub_end, _ in ethernet], [guest_stdout, guest_stderr])
        for node, (_, node_end) in zip(others, ethernet):
            node.boot([node_end], [])
        self._expect_from_all("ready", BOOT_SECONDS * len(self._nodes))
        self._faults.open()
        return [Relay("standard output", stdout, sys.stdout.fileno(), self._events),
                Relay("standard error", stderr, sys.stderr.fileno(), self._events)]

    def _execute(self, relays: Sequence[Relay]) -> int:
        timeout = self._plan.timeout
        deadline = None if timeout is None else time.monotonic() + timeout
        on_timeout = Failure(f"the command was still running after {timeout or 0:g} s (raise "
                             "--timeout if it needs longer)", STATUS_TIMEOUT)
        first = self._nodes[0]
        first.send_control("run")
        try:
            detail = self._events.expect(first.name, "exited", deadline, on_timeout)
        except Failure as failure:
            if failure is on_timeout:
                self._faults.close()
                hang.explain(self._survivors(), self._plan.logs)
            raise
        status, *totals = map(int, detail.split())
        for relay, total in zip(relays, totals):
            relay.report_when_copied(total)
            self._events.expect(relay.name, "copied", None, on_timeout)
        return status

    def _stop(self) -> None:
        self._faults.close()
        for nic in self._nics:
            nic.resume()
        for node in self._survivors():
            node.send_control("stop")
        self._expect_from_all("stopped", _STOP_SECONDS)

    def _survivors(self) -> list[Node]:
        return [node for node in self._nodes if not node.killed]

    def _expect_from_all(self, step: str, seconds: int) -> None:
        deadline = time.monotonic() + seconds
        for node in self._survivors():
            on_timeout = Failure(f"{node.name} was not {step} after {seconds} s; "
                                 f"see {self._plan.logs}/{node.console.name}")
            self._events.expect(node.name, step, deadline, on_timeout)

    def _report_consoles(self) -> bool:
        """Reports kernel warnings and exhausted memory, and returns whether there were any."""
        found = False
        for node in self._nodes:
            if result := console.out_of_memory(node.console):
                say(f"{node.name} ran out of memory, and {result}; it has "
                    f"{self._plan.machines.memory} MiB, which also hold the files that it writes "
                    "outside the shared directories (raise --memory)")
                found = True
            if complaint := console.complaint(node.console):
                say(f"{node.name}: the kernel warned or crashed, which fails the run; "
                    f"from {self._plan.logs}/{node.console.name}:\n{complaint}")
                found = True
        return found


def _wait_for_interrupt() -> None:
    """run.py closes the pipe on standard input to end the run."""
    os.read(sys.stdin.fileno(), 1)
    raise Interrupted


def main() -> int:
    os.umask(0o022)  # the guests' ordinary user reads the settings
    plan = Plan.decode(layout.PLAN.read_text())
    layout.PLAN.unlink()
    try:
        return Cluster(plan).run()
    except Interrupted:
        return STATUS_FAILURE


if __name__ == "__main__":
    sys.exit(main())
