# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One node: a guest, its NICs and its file servers."""

import os
import select
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import console, layout, qemu, settings
from .events import Inbox, Report
from .messages import STATUS_USAGE, Failure, tail
from .plan import Plan

_NIC_SECONDS = 30
_GUEST_USER = 1000
_ALL_IDS = 2**32 - 1


class Node:
    def __init__(self, plan: Plan, index: int, inbox: Inbox) -> None:
        self.name = settings.node_name(index)
        self.console = self._log("console")
        self._plan = plan
        self._index = index
        self._inbox = inbox
        self._control, self._guest_control = socket.socketpair()
        self._nics: dict[str, subprocess.Popen[bytes]] = {}  # by the name of socket and log
        self._processes: list[subprocess.Popen[bytes]] = []
        self.console.touch()

    def start_nics(self) -> None:
        for number in range(self._plan.nics):
            self._start_nic(f"nic{number or ''}")

    def boot(self, cables: Sequence[socket.socket], streams: Sequence[socket.socket]) -> None:
        """Starts the guest, which takes over the given sockets."""
        shares = {
            "system": self._serve("system", layout.SHARE, 0, ["--cache=always", "--readonly"]),
            # Uncached, so that every guest and the host see each other's writes at once.
            # As its owner, the ordinary user can write there as well as root.
            "work": self._serve("work", layout.WORK, _GUEST_USER,
                                ["--cache=never", "--allow-mmap"]),
        }
        ports = [self._guest_control, *streams]
        wiring = qemu.Wiring(self._index, self.console, list(map(self._socket, self._nics)), shares,
                             ports=[end.fileno() for end in ports],
                             cables=[end.fileno() for end in cables])
        guest = self._spawn(qemu.command(self._plan, wiring), "qemu", [*ports, *cables])
        self._watch(guest, "QEMU", "qemu")
        self._inbox.watch(self._listen)

    def tell(self, order: str) -> None:
        try:
            self._control.sendall(f"{order}\n".encode())
        except BrokenPipeError:
            raise self._failure("QEMU has ended", "qemu") from None

    def destroy(self) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        for nic in self._nics.values():
            nic.terminate()
            try:
                nic.wait(_NIC_SECONDS)
            except subprocess.TimeoutExpired:
                nic.kill()
                nic.wait()

    def check_nics_ended_well(self) -> None:
        for name, nic in self._nics.items():
            if nic.returncode:
                raise self._failure(f"braid-nic {_ending(nic.returncode)}", name)

    def _start_nic(self, name: str) -> None:
        argv = [str(layout.SHARED_STACK / "bin/braid-nic"), "--socket", str(self._socket(name))]
        if self._plan.ipv6:
            argv += ["--listen", "::1"]
        if self._plan.faults is not None:
            argv += ["--faults", self._plan.faults]
        with self._log(name).open("wb") as log:
            nic = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                   stderr=log)
        self._nics[name] = nic
        assert nic.stdout
        if not select.select([nic.stdout], [], [], _NIC_SECONDS)[0]:
            raise self._failure(f"braid-nic was not listening after {_NIC_SECONDS} s", name)
        if not nic.stdout.readline() and nic.wait() == STATUS_USAGE:
            raise Failure(tail(self._log(name)), STATUS_USAGE)
        self._watch(nic, "braid-nic", name)

    def _serve(self, tag: str, folder: Path, owner: int, options: Sequence[str]) -> Path:
        """Shares a folder, whose files seem to be owner's in the guest and are ours outside."""
        path = self._socket(tag)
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
            if server.wait():  # it ends with 0 when QEMU does, which is QEMU's news
                raise self._failure(f"virtiofsd {_ending(server.returncode)}", "virtiofsd")

        self._inbox.watch(watch)
        return path

    def _spawn(self, argv: Sequence[str], log_name: str,
               sockets: Sequence[socket.socket]) -> "subprocess.Popen[bytes]":
        with self._log(log_name).open("ab") as log:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                       pass_fds=[end.fileno() for end in sockets])
        self._processes.append(process)
        for end in sockets:
            end.close()
        return process

    def _watch(self, process: "subprocess.Popen[bytes]", program: str, log_name: str) -> None:
        def watch() -> None:
            status = process.wait()
            if program == "QEMU" and status == 0:
                if console.complaint(self.console):  # which the supervisor shows
                    raise Failure(f"{self.name}: the guest crashed")
                raise self._failure("the guest stopped before the run was over", "console")
            raise self._failure(f"{program} {_ending(status)}", log_name)

        self._inbox.watch(watch)

    def _listen(self) -> None:
        try:
            for line in self._control.makefile(errors="replace"):
                step, _, detail = line.rstrip("\n").partition(" ")
                if step == "failed":
                    raise self._failure(detail, "console")
                self._inbox.post(Report(self.name, step, detail))
        except ConnectionResetError:
            return  # QEMU has ended, and its watcher says why

    def _failure(self, problem: str, log_name: str) -> Failure:
        log = self._log(log_name)
        ending = tail(log)
        evidence = f"; {self._plan.logs}/{log.name} ends:\n{ending}" if ending else ""
        return Failure(f"{self.name}: {problem}{evidence}")

    def _log(self, name: str) -> Path:
        return layout.LOGS / f"{self.name}-{name}.log"

    def _socket(self, name: str) -> Path:
        return layout.SOCKETS / f"{self.name}-{name}"


def _ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
