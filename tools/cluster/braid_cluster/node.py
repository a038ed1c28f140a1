# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One node: a guest, its NICs and its file servers."""

import base64
import itertools
import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from . import console, layout, qemu, settings
from .events import Inbox, Report
from .lines import Lines
from .logs import Log
from .messages import Failure
from .monitor import Monitor
from .nic import Nic
from .plan import Plan

BOOT_SECONDS = 300  # the debug kernel takes 90 s on a busy host

_CHORE_SECONDS = 120
_GUEST_USER = 1000
_ALL_IDS = 2**32 - 1
_UNCACHED = ("--cache=never", "--allow-mmap")


class Node:
    def __init__(self, plan: Plan, index: int, inbox: Inbox) -> None:
        self.name = settings.node_name(index)
        self.index = index
        self.nics = [Nic(plan, self.name, number, inbox) for number in range(plan.machines.nics)]
        self.monitor = Monitor()
        self.killed = False  # on purpose
        self.requests, self._guest_requests = socket.socketpair()  # of its `braid-cluster fault`
        self._plan = plan
        self._inbox = inbox
        self._control, self._guest_control = socket.socketpair()
        self._chores = Lines()
        self._chore_numbers = itertools.count()
        self._ready = threading.Event()
        self._processes: list[subprocess.Popen[bytes]] = []
        self.console = self._log("console").path
        self.console.touch()

    def boot(self, cables: Sequence[socket.socket], streams: Sequence[socket.socket]) -> None:
        """Starts the guest, which takes over the given sockets."""
        shares = {
            "system": self._serve("system", layout.SHARE, 0, ["--cache=always", "--readonly"]),
            # Uncached, so that every guest and the host see each other's writes at once.
            # As its owner, the ordinary user can write there as well as root.
            "work": self._serve("work", layout.WORK, _GUEST_USER, _UNCACHED),
        }
        if self._plan.mounts:
            shares["mounts"] = self._serve("mounts", layout.MOUNTS, _GUEST_USER, _UNCACHED)
        ports = [self._guest_control, self._guest_requests, self._chores.theirs, *streams]
        wiring = qemu.Wiring(self.index, self.console, [nic.socket for nic in self.nics], shares,
                             shell=layout.shell_socket(self.name),
                             monitor=self.monitor.theirs.fileno(),
                             ports=[end.fileno() for end in ports],
                             cables=[end.fileno() for end in cables])
        guest = self._spawn(qemu.command(self._plan, wiring), "qemu",
                            [self.monitor.theirs, *ports, *cables])
        self._inbox.watch(lambda: self._watch(guest))
        self._inbox.watch(self._listen)

    def tell(self, order: str) -> None:
        try:
            self._control.sendall(f"{order}\n".encode())
        except BrokenPipeError:
            raise self._log("qemu").failure("QEMU has ended") from None

    def have_done(self, chore: str) -> None:
        """Has the guest's agent act on a NIC or its driver."""
        if problem := self._ask(chore):
            raise Failure(f"{self.name}: {problem}")

    def examine(self, subject: str) -> str:
        """What the guest's `examine` says of its processes."""
        return base64.b64decode(self._ask(f"examine {subject}")).decode(errors="replace")

    def _ask(self, chore: str) -> str:
        number = str(next(self._chore_numbers))
        self._chores.send(f"{number} {chore}")
        answered = answer = ""
        while answered != number:  # an earlier answer may have come too late
            answered, _, answer = self._chores.receive(_CHORE_SECONDS).partition(" ")
        return answer

    def reboot(self) -> None:
        """At any other time a reset is a crash, which must end QEMU."""
        self._ready.clear()
        self.monitor.execute("set-action", {"reboot": "reset"})
        self.monitor.execute("system_reset", {}, "RESET")
        booted = self._ready.wait(BOOT_SECONDS)
        self.monitor.execute("set-action", {"reboot": "shutdown"})
        if not booted:
            raise self._log("console").failure(f"the guest was not ready after {BOOT_SECONDS} s")

    def kill(self) -> None:
        """The NICs go first, or they would tell their peers."""
        self.killed = True
        for nic in self.nics:
            nic.kill()
        self.destroy()

    def destroy(self) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        for nic in self.nics:
            nic.end()

    def _serve(self, tag: str, folder: Path, owner: int, options: Sequence[str]) -> Path:
        """Shares a folder, whose files seem to be owner's in the guest and are ours outside."""
        path = layout.SOCKETS / f"{self.name}-{tag}"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        listener.listen()
        argv = ["/usr/libexec/virtiofsd", f"--fd={listener.fileno()}", f"--shared-dir={folder}",
                "--sandbox=none", "--no-announce-submounts", "--log-level=error", *options]
        for kind, ours in ("uid", os.getuid()), ("gid", os.getgid()):
            argv += [f"--translate-{kind}=squash-guest:0:{ours}:{_ALL_IDS}",
                     f"--translate-{kind}=squash-host:0:{owner}:{_ALL_IDS}"]
        server = self._spawn(argv, "virtiofsd", [listener])

        def watch() -> None:
            # It ends with 0 when QEMU does, which is QEMU's news.
            if server.wait() and not self.killed:
                raise self._log("virtiofsd").death("virtiofsd", server.returncode)

        self._inbox.watch(watch)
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

    def _watch(self, guest: "subprocess.Popen[bytes]") -> None:
        status = guest.wait()
        if self.killed:
            return
        if status:
            raise self._log("qemu").death("QEMU", status)
        if console.complaint(self.console):  # which the supervisor shows
            raise Failure(f"{self.name}: the guest crashed")
        raise self._log("console").failure("the guest stopped before the run was over")

    def _listen(self) -> None:
        try:
            for line in self._control.makefile(errors="replace"):
                step, _, detail = line.rstrip("\n").partition(" ")
                if step == "failed":
                    raise self._log("console").failure(detail)
                if step == "ready":
                    self._ready.set()
                self._inbox.post(Report(self.name, step, detail))
        except ConnectionResetError:
            return  # QEMU has ended, and its watcher says why

    def _log(self, subject: str) -> Log:
        return Log(self.name, subject, self._plan.logs)
