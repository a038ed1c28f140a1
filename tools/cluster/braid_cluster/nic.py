# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One of a node's NICs: a braid-nic process, or its replacement after nic-restart."""

import contextlib
import signal
import subprocess
import time
from pathlib import Path

from . import key_file, layout, qemu, settings
from .events import EventQueue
from .lines import Lines
from .logs import Log
from .messages import STATUS_USAGE, Failure, tail
from .plan import Plan

_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.001


class Nic:
    def __init__(self, plan: Plan, index: int, number: int, events: EventQueue) -> None:
        node = settings.node_name(index)
        self.socket = layout.SOCKETS / f"{node}-nic{number}"
        self.stopped = False
        self.plugged = True
        self.restarts = 0
        self.counters: list[dict[str, int]] = []  # as last read, from each process
        self._address = settings.nic_address(plan.machines, index)
        self._faults = plan.job.faults[0]
        self._number = number
        self._plan = plan
        self._events = events
        self._log = Log(node, f"nic{number or ''}", plan.logs)
        self._process: subprocess.Popen[bytes] | None = None  # None once killed on purpose

    @property
    def killed(self) -> bool:
        return self._process is None

    @property
    def port(self) -> int:
        """The PCIe root port that the NIC is plugged into."""
        return qemu.nic_port(self._number, self.restarts)

    def start(self) -> None:
        """Starts braid-nic, and waits for the line that says that it is listening."""
        argv = [str(layout.SHARED_STACK / "bin/braid-nic"), "--socket", str(self.socket),
                "--commands", "--listen", self._address, *key_file.options()]
        argv += [f"--allow={subnet}" for subnet in self._plan.machines.allow]
        if self._plan.machines.pcap:
            argv += ["--pcap", str(self._log.path.with_suffix(".pcap"))]
        if self._faults is not None:
            argv += ["--faults", self._faults]
        self._lines = Lines()
        with self._log.path.open("ab") as log, self._lines.theirs as theirs:
            process = subprocess.Popen(argv, stdin=theirs.fileno(), stdout=theirs.fileno(),
                                       stderr=log)
        self._process = process
        self.counters.append({})
        try:
            self._lines.receive(_TIMEOUT_SECONDS)
        except TimeoutError:
            raise self._log.failure(
                f"braid-nic was not listening after {_TIMEOUT_SECONDS} s") from None
        except EOFError:
            if process.wait() == STATUS_USAGE:
                raise Failure(tail(self._log.path), STATUS_USAGE) from None
            raise self._log.process_failure("braid-nic", process.returncode) from None

        def wait_for_exit() -> None:
            status = process.wait()
            if process is self._process:
                raise self._log.process_failure("braid-nic", status)

        self._events.start_thread(wait_for_exit)

    def command(self, line: str) -> None:
        """Sends one line to braid-nic's --commands interface, such as "link-down"."""
        self._lines.send(line)
        answer = self._lines.receive(_TIMEOUT_SECONDS)
        if answer != "ok":
            raise Failure(answer.removeprefix("error: "), STATUS_USAGE)

    def change_faults(self, faults: str) -> None:
        """The faults also apply to a replacement after nic-restart."""
        self._faults = faults
        if self._process:
            self.command(faults)

    def _read_counters(self) -> None:
        """A process that has died keeps its last reading, and its death is reported elsewhere."""
        if not self._process or self.stopped:
            return
        with contextlib.suppress(OSError, EOFError):
            self._lines.send("counters")
            pairs = (word.partition("=") for word in self._lines.receive(_TIMEOUT_SECONDS).split())
            self.counters[-1] = {name: int(value) for name, _, value in pairs if value}

    def stop(self) -> None:
        """Sends SIGSTOP, and waits until the process has stopped."""
        assert self._process
        self._read_counters()
        self.stopped = True
        self._process.send_signal(signal.SIGSTOP)
        status = Path(f"/proc/{self._process.pid}/status")
        while "State:\tT" not in status.read_text():
            time.sleep(_POLL_SECONDS)

    def resume(self) -> None:
        if self._process and self.stopped:
            self._process.send_signal(signal.SIGCONT)
        self.stopped = False

    def kill(self) -> None:
        """Kills the process as a fault, which does not fail the run."""
        self._read_counters()
        process, self._process, self.stopped = self._process, None, False
        if process:
            process.kill()
            process.wait()

    def terminate(self) -> None:
        """Terminates the process at the end of the run."""
        if self._process:
            self.resume()
            self._read_counters()
            self._process.terminate()
            try:
                self._process.wait(_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    def check_exit_status(self) -> None:
        if self._process and self._process.returncode:
            raise self._log.process_failure("braid-nic", self._process.returncode)
