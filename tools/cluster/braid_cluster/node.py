# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One node of the cluster: its QEMU, its NICs, its virtiofsd servers and its guest's agent."""

import base64
import itertools
import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from . import console, layout, qemu, settings
from .events import Event, EventQueue
from .lines import Lines
from .logs import Log
from .messages import Failure
from .monitor import Monitor
from .nic import Nic
from .plan import Plan

BOOT_SECONDS = 300  # the debug kernel takes 90 s on a busy host

_COMMAND_SECONDS = 120
_GUEST_USER = 1000
_ALL_IDS = 2**32 - 1
_UNCACHED = ("--cache=never", "--allow-mmap")


class Node:
    def __init__(self, plan: Plan, index: int, events: EventQueue) -> None:
        self.name = settings.node_name(index)
        self.index = index
        self.nics = [Nic(plan, index, number, events) for number in range(plan.machines.nics)]
        self.monitor = Monitor()
        self.killed = False  # by `braid-cluster fault`
        self.others: Sequence[Node] = ()
        # This carries the requests of `braid-cluster fault` in the guest.
        self.fault_requests, self._guest_fault_requests = socket.socketpair()
        self._plan = plan
        self._events = events
        self._control, self._guest_control = socket.socketpair()
        self._commands = Lines()
        self._command_ids = itertools.count()
        self._ready = threading.Event()
        self._processes: list[subprocess.Popen[bytes]] = []
        self.console = self._log("console").path
        self.console.touch()

    def boot(self, ethernet: Sequence[socket.socket], streams: Sequence[socket.socket]) -> None:
        """Starts the guest. QEMU takes over the Ethernet sockets, and those for command output."""
        shares = {
            "system": self._start_virtiofsd("system", layout.SHARE, 0,
                                            ["--cache=always", "--readonly"]),
            # The share is uncached, so that all guests and the host see each other's writes at
            # once. The ordinary user owns it, and so can write there as root can.
            "work": self._start_virtiofsd("work", layout.WORK, _GUEST_USER, _UNCACHED),
            "mounts": self._start_virtiofsd("mounts", layout.MOUNTS, _GUEST_USER, _UNCACHED),
        }
        ports = [self._guest_control, self._guest_fault_requests, self._commands.theirs, *streams]
        wiring = qemu.Wiring(self.index, self.console, [nic.socket for nic in self.nics], shares,
                             shell=layout.shell_socket(self.name),
                             monitor=self.monitor.theirs.fileno(),
                             ports=[end.fileno() for end in ports],
                             ethernet=[end.fileno() for end in ethernet])
        guest = self._spawn(qemu.command(self._plan, wiring), "qemu",
                            [self.monitor.theirs, *ports, *ethernet])
        self._events.start_thread(lambda: self._wait_for_qemu(guest))
        self._events.start_thread(self._read_control)

    def send_control(self, line: str) -> None:
        """Sends "run", "clean" or "stop" to the agent."""
        try:
            self._control.sendall(f"{line}\n".encode())
        except BrokenPipeError:
            raise self._log("qemu").failure("QEMU has ended") from None

    def run_agent_command(self, command: str) -> None:
        """Has the guest act on a NIC or its driver. The guest's agent-commands lists the commands.
        """
        if problem := self._request(command):
            raise Failure(f"{self.name}: {problem}")

    def notify_peer_loss(self, loss: str, other: "Node") -> None:
        """Reports that another node was "killed" or "rebooted".

        This does not wait for the reply, since this guest may be stopped.
        """
        address = settings.node_address(other.index)
        self._commands.send(f"{next(self._command_ids)} {loss} {address}")

    def diagnose(self, subject: str) -> str:
        """Returns the output of the guest's `diagnose` script."""
        return base64.b64decode(self._request(f"diagnose {subject}")).decode(errors="replace")

    def _request(self, command: str) -> str:
        number = str(next(self._command_ids))
        self._commands.send(f"{number} {command}")
        reply_id = reply = ""
        while reply_id != number:  # skip late replies to earlier commands
            reply_id, _, reply = self._commands.receive(_COMMAND_SECONDS).partition(" ")
        return reply

    def reboot(self) -> None:
        """Resets the guest. QEMU allows that only here, since any other reset is a crash."""
        self._ready.clear()
        self.monitor.execute("set-action", {"reboot": "reset"})
        self.monitor.execute("system_reset", {}, "RESET")
        for other in self.others:
            other.notify_peer_loss("rebooted", self)
        booted = self._ready.wait(BOOT_SECONDS)
        self.monitor.execute("set-action", {"reboot": "shutdown"})
        if not booted:
            raise self._log("console").failure(f"the guest was not ready after {BOOT_SECONDS} s")

    def kill(self) -> None:
        """Imitates a power cut. The NICs are killed first, so that they cannot notify their peers.
        """
        self.killed = True
        for nic in self.nics:
            nic.kill()
        self.destroy()
        for other in self.others:
            other.notify_peer_loss("killed", self)

    def destroy(self) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        for nic in self.nics:
            nic.terminate()

    def _start_virtiofsd(self, tag: str, directory: Path, owner: int,
                         options: Sequence[str]) -> Path:
        """Starts a virtiofsd, and returns its socket.

        The files seem to belong to `owner` in the guest, and belong to the caller on the host.
        """
        path = layout.SOCKETS / f"{self.name}-{tag}"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        listener.listen()
        argv = ["/usr/libexec/virtiofsd", f"--fd={listener.fileno()}", f"--shared-dir={directory}",
                "--sandbox=none", "--no-announce-submounts", "--log-level=error", *options]
        for kind, ours in ("uid", os.getuid()), ("gid", os.getgid()):
            argv += [f"--translate-{kind}=squash-guest:0:{ours}:{_ALL_IDS}",
                     f"--translate-{kind}=squash-host:0:{owner}:{_ALL_IDS}"]
        server = self._spawn(argv, "virtiofsd", [listener])

        def wait_for_exit() -> None:
            # virtiofsd exits with 0 when QEMU ends, and _wait_for_qemu() reports that.
            if server.wait() and not self.killed:
                raise self._log("virtiofsd").process_failure("virtiofsd", server.returncode)

        self._events.start_thread(wait_for_exit)
        return path

    def _spawn(self, argv: Sequence[str], log_name: str,
               sockets: Sequence[socket.socket]) -> "subprocess.Popen[bytes]":
        with self._log(log_name).path.open("ab") as log:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                       pass_fds=[end.fileno() for end in sockets])
        self._processes.append(process)
        for end in sockets:
            end.close()
        return process

    def _wait_for_qemu(self, guest: "subprocess.Popen[bytes]") -> None:
        status = guest.wait()
        if self.killed:
            return
        if status:
            raise self._log("qemu").process_failure("QEMU", status)
        # The supervisor prints the details of either.
        if console.complaint(self.console) or console.out_of_memory(self.console):
            raise Failure(f"{self.name}: the guest crashed")
        raise self._log("console").failure("the guest stopped before the run was over")

    def _read_control(self) -> None:
        try:
            for line in self._control.makefile(errors="replace"):
                step, _, detail = line.rstrip("\n").partition(" ")
                if step == "failed":
                    raise self._log("console").failure(detail)
                if step == "ready":
                    self._ready.set()
                self._events.post(Event(self.name, step, detail))
        except ConnectionResetError:
            return  # QEMU has ended, and _wait_for_qemu() reports why

    def _log(self, subject: str) -> Log:
        return Log(self.name, subject, self._plan.logs)
