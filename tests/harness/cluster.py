# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""QEMU guests that stay up for many tests, since booting them is slow.

Each guest runs agent.py, which takes requests through a directory that it shares with the host.
"""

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

_REPLY_SECONDS = 30
_STOP_SECONDS = 90
_FAULT_SECONDS = 180
_CLUSTER_SECONDS = 24 * 3600
_DEBUG_TIMEOUT_FACTOR = 5

# The `braid-cluster fault` commands that leave a node or NIC broken, and those that undo each.
_UNDONE_BY = {
    "kill": (),
    "unplug": ("plug", "nic-restart"),
    "unbind": ("bind", "reboot", "nic-restart"),
    "unload": ("load", "reboot"),
    "nic-stop": ("nic-continue", "nic-restart"),
    "nic-kill": ("nic-restart",),
}


@dataclass(frozen=True)
class Fabric:
    """The arguments of the `fabric` mark. All but `expendable` are `braid-cluster run` options."""

    faults: str | None = None
    nodes: int = 2
    kernel: str | None = None
    iommu: bool = False
    nics: int | None = None
    ipv6: bool = False
    expendable: bool = False  # boots separate guests, which the test may break

    @property
    def timeout_factor(self):
        """The factor for all timeouts, since the debug kernel is slow."""
        return _DEBUG_TIMEOUT_FACTOR if self.kernel == "debug" else 1

    def options(self):
        return [f"--{name}" if value is True else f"--{name}={value}"
                for name, value in vars(self).items() if value and name != "expendable"]


MULTI_NIC_FABRIC = Fabric(nodes=1, nics=4)

# So many tests use these that their guests stay up for the whole pytest run.
_PERSISTENT_FABRICS = (Fabric(), MULTI_NIC_FABRIC)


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
        self.active_faults = set()  # (node, NIC, fault) for each in _UNDONE_BY that is in force
        self._output = home / "braid-cluster"
        self.process = Process(argv, os.environ, shared, self._output, _CLUSTER_SECONDS)
        for mailbox in self.mailboxes[1:]:
            self._start_agent(mailbox)
        for mailbox in self.mailboxes:
            mailbox.reply(mailbox.post("counters"), build.SET_UP_TIMEOUT)

    def fault(self, mailbox, fault, nic):
        logs = re.search(r"logs in (.*)", read_logs(self._output)[1])[1]
        result = build.run(build.BRAID_CLUSTER, "fault", f"--run={logs}", mailbox.name, fault,
                           *([] if nic is None else [f"--nic={nic}"]), timeout=_FAULT_SECONDS)
        if result.status != 0:
            return result
        self.active_faults = {(node, which, active) for node, which, active in self.active_faults
                              if node != mailbox.name or nic not in (None, which)
                              or fault not in _UNDONE_BY[active]}
        if fault in _UNDONE_BY:
            self.active_faults.add((mailbox.name, nic, fault))
        if fault in ("kill", "reboot") and not mailbox.dead:
            first = self.mailboxes[0]
            first.reply(first.post("drop_agent", node=mailbox.name))
            mailbox.reply_to_all(-signal.SIGKILL)
            mailbox.dead = fault == "kill"
            if not mailbox.dead:
                self._start_agent(mailbox)
                mailbox.reply(mailbox.post("counters"), _FAULT_SECONDS)
        return result

    def _start_agent(self, mailbox):
        self.mailboxes[0].post("start_agent", node=mailbox.name, first=mailbox.posted)

    def close(self):
        """Stops the guests. Fails if a guest's kernel has reported an error or a NIC has died."""
        if self.process.ended():
            return  # the test that was running then has already failed
        for mailbox in self.mailboxes:
            if not mailbox.dead:
                mailbox.post("stop")
        self.process.ended(within=_STOP_SECONDS)
        self.process.kill()
        self.process.wait().check()


class Mailbox:
    """The host's end of the requests to one guest's agent."""

    def __init__(self, cluster, directory):
        self.name = directory.name
        self._cluster = cluster
        self._directory = directory
        self.posted = 0
        self.dead = False
        directory.mkdir(parents=True)

    def post(self, action, **arguments):
        assert not self.dead, f"{self.name} has been killed"
        number, self.posted = self.posted, self.posted + 1
        publish(self._directory / str(number), json.dumps({"action": action, **arguments}))
        return number

    def reply_to_all(self, value):
        """Replies to every open request on behalf of an agent that has died."""
        for number in range(self.posted):
            if not self.is_done(number):
                publish(self._directory / f"{number}.reply", json.dumps(value))

    def is_done(self, number):
        """Returns whether the reply has come, or never will."""
        return (self._directory / f"{number}.reply").exists() or self._cluster.process.ended()

    def reply(self, number, timeout=_REPLY_SECONDS):
        path = self._directory / f"{number}.reply"
        deadline = time.monotonic() + timeout * self._cluster.fabric.timeout_factor
        run = self._cluster.process
        while not path.exists():
            if time.monotonic() > deadline:
                run.kill()  # so that later tests boot new guests
            if run.ended(within=POLL_SECONDS / 3):
                raise AssertionError(f"{self.name} did not reply: {run.wait()}")
        return json.loads(path.read_text())


class GuestProcess:
    """A command in a guest, with the interface of process.Process."""

    def __init__(self, mailbox, argv, env, directory, logs, timeout):
        self.argv = argv
        self._mailbox = mailbox
        self._logs = logs
        self._timeout = timeout
        self._number = mailbox.post("start", argv=argv, env=env, directory=str(directory),
                                    logs=str(logs), timeout=timeout)

    def ended(self, within=0):
        deadline = time.monotonic() + within
        while not self._mailbox.is_done(self._number):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS / 3)
        return True

    def kill(self):
        if not self.ended():
            self._mailbox.post("kill", target=self._number)
            self._mailbox.reply(self._number)

    def wait(self):
        status = self._mailbox.reply(self._number, self._timeout + _REPLY_SECONDS)
        return Result(self.argv, self._mailbox.name, status, *read_logs(self._logs))


class Guest(Machine):
    """Runs commands as root, in the environment that `braid-cluster run` gives its command."""

    def __init__(self, cluster, mailbox, directory):
        super().__init__(mailbox.name, mailbox.name, directory, {})
        self.nic_address = f"127.0.2.{cluster.mailboxes.index(mailbox) + 1}"
        self.timeout_factor = cluster.fabric.timeout_factor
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
        """Returns the hw_counters from sysfs, summed over the guest's NICs."""
        return Counter(self._mailbox.reply(self._mailbox.post("counters")))

    def nic_statuses(self):
        """Returns /proc/PID/status of every braid-nic in the cluster."""
        statuses = [Path(f"/proc/{pid}/status").read_text()
                    for pid, name in descendants(self._cluster.process.pid) if name == "braid-nic"]
        assert statuses
        return statuses

    def traffic(self):
        delta = self.counters()
        delta.subtract(self._before)
        return delta

    def fault(self, fault, nic=None):
        """Injects a fault with `braid-cluster fault`, and returns once it is in force.

        Link faults are undone after the test. Other faults are not allowed on the guests that stay
        up for the whole run. If the test leaves such a fault in force, or fails on expendable
        guests, the next test boots new ones. The processes of a guest that is killed or rebooted
        end with -SIGKILL.
        """
        __tracebackhide__ = True
        is_link_fault = fault in ("link-down", "link-up", "none") or "=" in fault
        assert is_link_fault or self._cluster.fabric not in _PERSISTENT_FABRICS, \
            "mark the test fabric(expendable=True)"
        self._link_changed |= is_link_fault
        self._cluster.fault(self._mailbox, fault, nic).check()

    def close(self):
        super().close()
        cluster = self._cluster
        if self._link_changed and not cluster.active_faults and not cluster.process.ended():
            self.fault("link-up")
            self.fault(cluster.fabric.faults or "none")

    def _spawn(self, argv, env, logs, timeout):
        return GuestProcess(self._mailbox, argv, env, self.directory, logs,
                            timeout * self.timeout_factor)


class Clusters:
    """Boots clusters on demand. It keeps the persistent ones up, and at most one other."""

    def __init__(self, shared):
        self._shared = shared
        self._booted = {}
        self._unbootable = set()

    def get(self, fabric):
        slot = fabric if fabric in _PERSISTENT_FABRICS else "other"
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
