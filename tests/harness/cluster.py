# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Guests that stay up for many tests, since a boot is dear."""

import json
import os
import re
import shutil
import signal
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from . import build
from .agent import POLL_SECONDS
from .machine import Machine
from .process import Process, Result, descendants, publish, read_logs

_ANSWER_SECONDS = 30
_STOP_SECONDS = 90
_FAULT_SECONDS = 180
_LIFE_SECONDS = 24 * 3600
_DEBUG_SLOWNESS = 5

# The faults that last, beyond those of a link, and what ends each.
_CURES = {
    "kill": (),
    "unplug": ("plug", "nic-restart"),
    "unbind": ("bind", "reboot", "nic-restart"),
    "unload": ("load", "reboot"),
    "nic-stop": ("nic-continue", "nic-restart"),
    "nic-kill": ("nic-restart",),
}


@dataclass(frozen=True)
class Fabric:
    """The arguments of the `fabric` mark, all but the last options of `braid-cluster run`."""

    faults: str | None = None
    nodes: int = 2
    kernel: str | None = None
    iommu: bool = False
    nics: int | None = None
    ipv6: bool = False
    expendable: bool = False  # apart from the ordinary cluster, so that a test may ruin it

    @property
    def slowness(self):
        """What time limits are multiplied by."""
        return _DEBUG_SLOWNESS if self.kernel == "debug" else 1

    def options(self):
        return [f"--{name}" if value is True else f"--{name}={value}"
                for name, value in vars(self).items() if value and name != "expendable"]


class Cluster:
    """One `braid-cluster run`, whose command is the agent."""

    def __init__(self, shared, fabric):
        self.fabric = fabric
        self.programs = shared / "programs"
        self.programs.mkdir(exist_ok=True)
        shutil.copytree(Path(__file__).parent, shared / __package__, dirs_exist_ok=True)
        home = Path(tempfile.mkdtemp(prefix="cluster-", dir=shared))
        self.mailboxes = [Mailbox(self, home / "mail" / f"node{index}")
                          for index in range(fabric.nodes)]
        argv = ["setpriv", "--pdeathsig", "TERM", build.BRAID_CLUSTER, "run", *fabric.options(),
                "--", "python3", "-m", f"{__package__}.agent", home / "mail", 0]
        self.damage = set()  # (node, NIC, fault) of those in _CURES
        self._output = home / "braid-cluster"
        self.process = Process(argv, os.environ, shared, self._output, _LIFE_SECONDS)
        for mailbox in self.mailboxes[1:]:
            self._summon(mailbox)
        for mailbox in self.mailboxes:
            mailbox.answer(mailbox.post("counters"), build.SET_UP_TIMEOUT)

    def fault(self, mailbox, fault, nic):
        logs = re.search(r"logs in (.*)", read_logs(self._output)[1])[1]
        result = build.run(build.BRAID_CLUSTER, "fault", f"--run={logs}", mailbox.name, fault,
                           *([] if nic is None else [f"--nic={nic}"]), timeout=_FAULT_SECONDS)
        if result.status != 0:
            return result
        self.damage = {(node, which, lasting) for node, which, lasting in self.damage
                       if node != mailbox.name or nic not in (None, which)
                       or fault not in _CURES[lasting]}
        if fault in _CURES:
            self.damage.add((mailbox.name, nic, fault))
        if fault in ("kill", "reboot") and not mailbox.dead:
            first = self.mailboxes[0]
            first.answer(first.post("forget", node=mailbox.name))
            mailbox.answer_all(-signal.SIGKILL)
            mailbox.dead = fault == "kill"
            if not mailbox.dead:
                self._summon(mailbox)
                mailbox.answer(mailbox.post("counters"), _FAULT_SECONDS)
        return result

    def _summon(self, mailbox):
        self.mailboxes[0].post("summon", node=mailbox.name, first=mailbox.posted)

    def close(self):
        """Fails if a guest's kernel has complained, or a NIC has died."""
        if self.process.ended():
            return  # the test that it ended under has failed already
        for mailbox in self.mailboxes:
            if not mailbox.dead:
                mailbox.post("stop")
        self.process.ended(within=_STOP_SECONDS)
        self.process.kill()
        self.process.wait().check()


class Mailbox:
    def __init__(self, cluster, folder):
        self.name = folder.name
        self._cluster = cluster
        self._folder = folder
        self.posted = 0
        self.dead = False
        folder.mkdir(parents=True)

    def post(self, action, **arguments):
        assert not self.dead, f"{self.name} has been killed"
        number, self.posted = self.posted, self.posted + 1
        publish(self._folder / str(number), json.dumps({"action": action, **arguments}))
        return number

    def answer_all(self, value):
        """In place of an agent that is no more."""
        for number in range(self.posted):
            if not self.settled(number):
                publish(self._folder / f"{number}.answer", json.dumps(value))

    def settled(self, number):
        """Whether the answer has come, or never will."""
        return (self._folder / f"{number}.answer").exists() or self._cluster.process.ended()

    def answer(self, number, timeout=_ANSWER_SECONDS):
        path = self._folder / f"{number}.answer"
        deadline = time.monotonic() + timeout * self._cluster.fabric.slowness
        run = self._cluster.process
        while not path.exists():
            if time.monotonic() > deadline:
                run.kill()  # so that later tests get guests that work
            if run.ended(within=POLL_SECONDS / 3):
                raise AssertionError(f"{self.name} did not answer: {run.wait()}")
        return json.loads(path.read_text())


class GuestProcess:
    def __init__(self, mailbox, argv, env, folder, logs, timeout):
        self.argv = argv
        self._mailbox = mailbox
        self._logs = logs
        self._timeout = timeout
        self._number = mailbox.post("start", argv=argv, env=env, folder=str(folder),
                                    logs=str(logs), timeout=timeout)

    def ended(self, within=0):
        deadline = time.monotonic() + within
        while not self._mailbox.settled(self._number):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS / 3)
        return True

    def kill(self):
        if not self.ended():
            self._mailbox.post("kill", target=self._number)
            self._mailbox.answer(self._number)

    def wait(self):
        status = self._mailbox.answer(self._number, self._timeout + _ANSWER_SECONDS)
        return Result(self.argv, self._mailbox.name, status, *read_logs(self._logs))


class Guest(Machine):
    """Runs commands as root, in the environment that `braid-cluster run` gives its own."""

    def __init__(self, cluster, mailbox, folder):
        super().__init__(mailbox.name, mailbox.name, folder, {})
        self._cluster = cluster
        self._link_changed = False
        self._mailbox = mailbox
        self._before = self.counters()

    def program(self, name):
        path = self._cluster.programs / name
        if not path.exists():
            shutil.copy(build.for_guests(f"tests/programs/{name}"), path)
        return path

    def counters(self):
        """The NIC's own counters, as the kernel shows them."""
        return Counter(self._mailbox.answer(self._mailbox.post("counters")))

    def nic_statuses(self):
        """/proc/PID/status of each braid-nic of the whole cluster."""
        statuses = [Path(f"/proc/{pid}/status").read_text()
                    for pid, name in descendants(self._cluster.process.pid) if name == "braid-nic"]
        assert statuses
        return statuses

    def traffic(self):
        moved = self.counters()
        moved.subtract(self._before)
        return moved

    def fault(self, fault, nic=None):
        """Returns once `braid-cluster fault` has put it in force.

        The link is mended after the test. Any other fault needs a fabric that is not the ordinary
        one, and if the test leaves it in force, or fails, the next gets new guests. The processes
        of a guest that is killed or rebooted end with -SIGKILL.
        """
        __tracebackhide__ = True
        of_link = fault in ("link-down", "link-up", "none") or "=" in fault
        assert of_link or self._cluster.fabric != Fabric(), "mark it fabric(expendable=True)"
        self._link_changed |= of_link
        self._cluster.fault(self._mailbox, fault, nic).check()

    def close(self):
        super().close()
        if self._link_changed and not self._cluster.damage and not self._cluster.process.ended():
            self.fault("link-up")
            self.fault(self._cluster.fabric.faults or "none")

    def _spawn(self, argv, env, logs, timeout):
        return GuestProcess(self._mailbox, argv, env, self.folder, logs,
                            timeout * self._cluster.fabric.slowness)


class Clusters:
    """Keeps the ordinary cluster up for the whole session, and at most one other."""

    def __init__(self, shared):
        self._shared = shared
        self._booted = {}
        self._unbootable = set()

    def get(self, fabric):
        slot = "ordinary" if fabric == Fabric() else "other"
        kept = self._booted.get(slot)
        if kept and (kept.fabric != fabric or kept.process.ended()):
            self._booted.pop(slot).close()
        if slot not in self._booted:
            assert fabric not in self._unbootable, "an earlier test shows why guests do not boot"
            self._unbootable.add(fabric)
            self._booted[slot] = Cluster(self._shared, fabric)
            self._unbootable.remove(fabric)
        return self._booted[slot]

    def discard(self, cluster):
        self._booted = {slot: kept for slot, kept in self._booted.items() if kept is not cluster}
        cluster.close()

    def close(self):
        if self._booted:
            try:
                self._booted.popitem()[1].close()
            finally:
                self.close()
