# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster run`, in the sandbox: boots the nodes, runs the command, and gives its status."""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Sequence

from . import console, crashes, hang, layout, seeds, settings
from .events import EventQueue
from .fault_server import FaultServer
from .messages import STATUS_FAILURE, STATUS_TIMEOUT, Failure, say
from .node import BOOT_SECONDS, Node
from .plan import Plan
from .relay import Relay
from .summary import Attempt, Summary, add_up
from .switch import Switch

_STOP_SECONDS = 180  # a guest may be saving cores


class Interrupted(Exception):
    """braid-cluster was interrupted, so the run must end without reporting a result."""


class Cluster:
    def __init__(self, plan: Plan) -> None:
        self.summary = Summary(plan.job.command, kernel=plan.kernel, mpi=plan.mpi,
                               accelerator=plan.accelerator)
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
        summary = self.summary
        try:
            try:
                status = self._repeat(self._boot())
                self._stop()
            finally:
                self._destroy()
            for nic in self._nics:
                nic.check_exit_status()
        except Failure as failure:
            summary.report_error(str(failure))
            status = failure.status
        crashes.report_new(summary.crashes, self._plan.logs)
        for node in self._nodes:
            if status and node.killed:
                say(f"the run failed after `braid-cluster fault {node.name} kill`")
        if self._report_consoles():
            status = STATUS_FAILURE
        if not status and summary.check_traffic(self._plan.job.require_traffic):
            status = STATUS_FAILURE
        if summary.runs:
            self._say_how_to_reproduce()
            summary.say_totals()
        return status

    def _destroy(self) -> None:
        for node in self._nodes:
            node.destroy()
            self.summary.counters[node.name] = add_up(reading for nic in node.nics
                                                      for reading in nic.counters)
        self._switch.terminate()
        self.summary.fault_commands = len(self._faults.caused)

    def _say_how_to_reproduce(self) -> None:
        job, runs = self._plan.job, self.summary.runs
        if job.invocation is None:
            return
        if runs[-1].status == 0:
            say(f"{len(runs)} of {len(job.faults)} runs of the command passed")
            return
        self.summary.reproduce = seeds.command_for(runs[-1].faults, job.invocation, job.command)
        say(f"run {len(runs)} of {len(job.faults)} failed; to run it again:\n"
            f"  {self.summary.reproduce}")

    def _boot(self) -> list[Relay]:
        layout.SOCKETS.mkdir()
        for nic in self._nics:
            nic.start()
        settings.write(self._plan, self._switch.start(self._plan.job.faults[0])
                       if self._plan.machines.switch else {})
        first, *others = self._nodes
        # The Ethernet is a hub in node0's QEMU, with a socket to each other guest. The sockets
        # carry datagrams, because QEMU aborts if a stream that polled as readable has no data.
        ethernet = [socket.socketpair(type=socket.SOCK_DGRAM) for _ in others]
        (stdout, guest_stdout), (stderr, guest_stderr) = socket.socketpair(), socket.socketpair()
        first.boot([hub_end for hub_end, _ in ethernet], [guest_stdout, guest_stderr])
        for node, (_, node_end) in zip(others, ethernet):
            node.boot([node_end], [])
        self._expect_from_all("ready", BOOT_SECONDS * len(self._nodes))
        self._faults.open()
        return [Relay("standard output", stdout, sys.stdout.fileno(), self._events),
                Relay("standard error", stderr, sys.stderr.fileno(), self._events)]

    def _repeat(self, relays: Sequence[Relay]) -> int:
        """Executes the command under each fault specification, until it fails."""
        job, runs = self._plan.job, self.summary.runs
        for faults in job.faults:
            if runs and faults is not None:
                self._change_faults(faults)
            runs.append(attempt := Attempt(faults))
            if job.invocation is not None:
                say(f"run {len(runs)} of {len(job.faults)}, with {faults or 'no --faults'}")
            began = time.monotonic()
            try:
                attempt.status = self._execute(relays)
            finally:
                attempt.seconds = round(time.monotonic() - began, 3)
            self._clean()
            if not all(node.console.exists() for node in self._nodes):
                raise Failure(f"the command has removed the logs in {self._plan.logs}, so the "
                              "guests cannot be checked (choose another --logs)")
            if attempt.status:
                return attempt.status
            if any(console.complaint(node.console) or console.out_of_memory(node.console)
                   for node in self._nodes):
                attempt.status = STATUS_FAILURE
                break
        return 0

    def _change_faults(self, faults: str) -> None:
        with self._faults.paused():
            for nic in self._nics:
                nic.change_faults(faults)
        if self._plan.machines.switch:
            self._switch.terminate()
            self._switch.start(faults)

    def _clean(self) -> None:
        """Ends what the command left running, and waits for the cores that are being saved."""
        with self._faults.paused():
            for nic in self._nics:
                nic.resume()
            self._ask_all("clean", "cleaned")
        crashes.report_new(self.summary.crashes, self._plan.logs)

    def _execute(self, relays: Sequence[Relay]) -> int:
        timeout = self._plan.job.timeout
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
        self.summary.library_loaded = next(filter(None, self._ask_all("stop", "stopped")), None)

    def _ask_all(self, request: str, step: str) -> list[str]:
        for node in self._survivors():
            node.send_control(request)
        return self._expect_from_all(step, _STOP_SECONDS)

    def _survivors(self) -> list[Node]:
        return [node for node in self._nodes if not node.killed]

    def _expect_from_all(self, step: str, seconds: int) -> list[str]:
        deadline, details = time.monotonic() + seconds, []
        for node in self._survivors():
            on_timeout = Failure(f"{node.name} was not {step} after {seconds} s; "
                                 f"see {self._plan.logs}/{node.console.name}")
            details.append(self._events.expect(node.name, step, deadline, on_timeout))
        return details

    def _report_consoles(self) -> bool:
        """Reports kernel warnings and exhausted memory, and returns whether there were any."""
        found = False
        for node in (node for node in self._nodes if node.console.exists()):
            if result := console.out_of_memory(node.console):
                self.summary.report_error(
                    f"{node.name} ran out of memory, and {result}; it has "
                    f"{self._plan.machines.memory} MiB, which also hold the files that it writes "
                    "outside the shared directories (raise --memory)")
                found = True
            if complaint := console.complaint(node.console):
                self.summary.report_error(
                    f"{node.name}: the kernel warned or crashed, which fails the run; "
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
    cluster = Cluster(plan)
    try:
        cluster.summary.status = cluster.run()
        return cluster.summary.status
    except Interrupted:
        return STATUS_FAILURE
    finally:
        with contextlib.suppress(FileNotFoundError):  # _repeat() reports the removed directory.
            cluster.summary.write(layout.LOGS)


if __name__ == "__main__":
    sys.exit(main())
