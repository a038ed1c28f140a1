# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Guests that stay up for many tests, since a boot is dear."""

import itertools
import json
import os
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from . import build
from .agent import POLL_SECONDS
from .machine import Machine
from .process import Process, Result, publish, read_logs

_ANSWER_SECONDS = 30
_STOP_SECONDS = 90
_LIFE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Fabric:
    """The arguments of the `fabric` mark, which are options of `braid-cluster run`."""

    faults: str | None = None
    nodes: int = 2
    kernel: str | None = None
    iommu: bool = False
    nics: int | None = None
    ipv6: bool = False

    def options(self):
        return [f"--{name}" if value is True else f"--{name}={value}"
                for name, value in vars(self).items() if value]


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
                "--", "python3", "-m", f"{__package__}.agent", home / "mail"]
        self.process = Process(argv, os.environ, shared, home / "braid-cluster", _LIFE_SECONDS)
        for mailbox in self.mailboxes:
            mailbox.answer(mailbox.post("counters"), build.SET_UP_TIMEOUT)

    def close(self):
        """Fails if a guest's kernel has complained, or a NIC has died."""
        if self.process.ended():
            return  # the test that it ended under has failed already
        for mailbox in self.mailboxes:
            mailbox.post("stop")
        self.process.ended(within=_STOP_SECONDS)
        self.process.kill()
        self.process.wait().check()


class Mailbox:
    def __init__(self, cluster, folder):
        self.name = folder.name
        self._cluster = cluster
        self._folder = folder
        self._numbers = itertools.count()
        folder.mkdir(parents=True)

    def post(self, action, **arguments):
        number = next(self._numbers)
        publish(self._folder / str(number), json.dumps({"action": action, **arguments}))
        return number

    def settled(self, number):
        """Whether the answer has come, or never will."""
        return (self._folder / f"{number}.answer").exists() or self._cluster.process.ended()

    def answer(self, number, timeout=_ANSWER_SECONDS):
        path = self._folder / f"{number}.answer"
        deadline = time.monotonic() + timeout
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
        self._programs = cluster.programs
        self._mailbox = mailbox
        self._before = self.counters()

    def program(self, name):
        path = self._programs / name
        if not path.exists():
            shutil.copy(build.for_guests(f"tests/programs/{name}"), path)
        return path

    def counters(self):
        """The NIC's own counters, as the kernel shows them."""
        return Counter(self._mailbox.answer(self._mailbox.post("counters")))

    def traffic(self):
        moved = self.counters()
        moved.subtract(self._before)
        return moved

    def _spawn(self, argv, env, logs, timeout):
        return GuestProcess(self._mailbox, argv, env, self.folder, logs, timeout)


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

    def close(self):
        if self._booted:
            try:
                self._booted.popitem()[1].close()
            finally:
                self.close()
