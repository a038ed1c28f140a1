# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster run`, within the sandbox: boots the nodes, runs the command, and judges."""

import os
import socket
import sys
import time
from collections.abc import Sequence

from . import console, hang, layout, settings
from .events import Inbox
from .fault_server import FaultServer
from .messages import STATUS_FAILURE, STATUS_TIMEOUT, Failure, say
from .node import BOOT_SECONDS, Node
from .plan import Plan
from .relay import Relay
from .switch import Switch

_STOP_SECONDS = 60


class Abandoned(Exception):
    """braid-cluster was interrupted, and wants no verdict."""


class Cluster:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._inbox = Inbox()
        self._nodes = [Node(plan, index, self._inbox) for index in range(plan.machines.nodes)]
        self._nics = [nic for node in self._nodes for nic in node.nics]
        self._switch = Switch(plan, self._inbox)
        self._faults = FaultServer(plan.fault_socket, self._nodes, self._inbox)
        self._inbox.watch(_wait_for_abandonment)

    def run(self) -> int:
        try:
            try:
                status = self._execute(self._boot())
                self._stop()
            finally:
                for node in self._nodes:
                    node.destroy()
                self._switch.end()
            for nic in self._nics:
                nic.check_ended_well()
        except Failure as failure:
            say(str(failure))
            status = failure.status
        return STATUS_FAILURE if self._report_kernel_complaints() else status

    def _boot(self) -> list[Relay]:
        layout.SOCKETS.mkdir()
        for nic in self._nics:
            nic.start()
        settings.write(self._plan, self._switch.start() if self._plan.machines.switch else {})
        first, *others = self._nodes
        cables = [socket.socketpair() for _ in others]
        (stdout, guest_stdout), (stderr, guest_stderr) = socket.socketpair(), socket.socketpair()
        first.boot([near for near, _ in cables], [guest_stdout, guest_stderr])
        for node, (_, far) in zip(others, cables):
            node.boot([far], [])
        self._expect_of_all("ready", BOOT_SECONDS * len(self._nodes))
        self._faults.open()
        return [Relay("standard output", stdout, sys.stdout.fileno(), self._inbox),
                Relay("standard error", stderr, sys.stderr.fileno(), self._inbox)]

    def _execute(self, relays: Sequence[Relay]) -> int:
        timeout = self._plan.timeout
        deadline = None if timeout is None else time.monotonic() + timeout
        late = Failure(f"the command was still running after {timeout or 0:g} s (raise --timeout "
                       "if it needs longer)", STATUS_TIMEOUT)
        first = self._nodes[0]
        first.tell("run")
        try:
            ending = self._inbox.expect(first.name, "exited", deadline, late)
        except Failure as failure:
            if failure is late:
                self._faults.close()
                hang.explain(self._survivors(), self._plan.logs)
            raise
        status, *totals = map(int, ending.split())
        for relay, total in zip(relays, totals):
            relay.report_when_copied(total)
            self._inbox.expect(relay.name, "copied", None, late)
        return status

    def _stop(self) -> None:
        self._faults.close()
        for nic in self._nics:
            nic.resume()
        for node in self._survivors():
            node.tell("stop")
        self._expect_of_all("stopped", _STOP_SECONDS)

    def _survivors(self) -> list[Node]:
        return [node for node in self._nodes if not node.killed]

    def _expect_of_all(self, step: str, seconds: int) -> None:
        deadline = time.monotonic() + seconds
        for node in self._survivors():
            late = Failure(f"{node.name} was not {step} after {seconds} s; "
                           f"see {self._plan.logs}/{node.console.name}")
            self._inbox.expect(node.name, step, deadline, late)

    def _report_kernel_complaints(self) -> bool:
        found = False
        for node in self._nodes:
            if complaint := console.complaint(node.console):
                say(f"{node.name}: the kernel warned or crashed, which fails the run; "
                    f"from {self._plan.logs}/{node.console.name}:\n{complaint}")
                found = True
        return found


def _wait_for_abandonment() -> None:
    os.read(sys.stdin.fileno(), 1)
    raise Abandoned


def main() -> int:
    os.umask(0o022)  # the guests' ordinary user reads the settings
    plan = Plan.decode(layout.PLAN.read_text())
    layout.PLAN.unlink()
    try:
        return Cluster(plan).run()
    except Abandoned:
        return STATUS_FAILURE


if __name__ == "__main__":
    sys.exit(main())
