# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A Machine runs programs on a Braid NIC: the host with the soft NIC, or a guest (cluster.py)."""

import itertools
import os
import re
from collections import Counter

from . import build
from .process import DEFAULT_TIMEOUT, Process

_log_numbers = itertools.count()


class Machine:
    """Lasts for one test. It runs commands in a directory that all the test's machines share."""

    nic_address = "127.0.0.1"

    def __init__(self, name, address, directory, environment):
        self.name = name
        self.address = address  # for TCP from other machines of the same back end
        self.directory = directory
        # Machines stand for separate hosts, though they may share one. tests/shm turns this on.
        self._environment = {"FI_BRAID_SHM": "0", **environment}
        self._processes = []

    def start(self, *argv, env=None, timeout=DEFAULT_TIMEOUT):
        """Returns a process to wait() for or kill(). In env, None unsets a variable."""
        argv = [str(word) for word in argv]
        logs = self.directory / f"{self.name}-{next(_log_numbers)}"
        process = self._spawn(argv, {**self._environment, **(env or {})}, logs, timeout)
        self._processes.append(process)
        return process

    def run(self, *argv, **options):
        """Returns the command's Result, whose check() asserts success."""
        return self.start(*argv, **options).wait()

    def close(self):
        for process in self._processes:
            process.kill()

    def program(self, name):
        """Builds tests/SUBJECT/NAME.c for this machine, and returns the program's path."""
        raise NotImplementedError

    def traffic(self):
        """Returns how much this machine's NIC counters have grown during the test."""
        raise NotImplementedError

    def _spawn(self, argv, env, logs, timeout):
        raise NotImplementedError


class Host(Machine):
    """Test programs load the sanitized provider, and all other programs the installed one."""

    def __init__(self, name, directory, faults):
        super().__init__(name, "127.0.0.1", directory, {
            "FI_PROVIDER": "braid",
            "FI_BRAID_DEVICE": "soft:lo",
            "FI_BRAID_FAULTS": faults,
            "FI_BRAID_STATS": "1",
            "ASAN_OPTIONS": "handle_abort=1",
            "UBSAN_OPTIONS": "print_stacktrace=1",
            # Libraries that Debian's libfabric loads would catch fatal signals before ASan does.
            "IPATH_NO_BACKTRACE": "1",
            "HFI_NO_BACKTRACE": "1",
        })

    def program(self, name):
        return build.sanitized(f"tests/programs/{name}")

    def traffic(self):
        """A soft NIC prints its counters when it closes, so only finished processes count."""
        total = Counter()
        for process in self._processes:
            if process.ended():
                total.update(printed_counters(process.wait().stderr))
        return total

    def _spawn(self, argv, env, logs, timeout):
        if any(word.startswith(f"{build.SANITIZED}/") for word in argv):
            providers = build.sanitized("lib/libfabric/libbraid-fi.so").parent
        else:
            providers = build.installed() / "lib/libfabric"
        inherited = {name: value for name, value in os.environ.items()
                     if not name.startswith(("FI_", "OMPI_"))}
        merged = {**inherited, "FI_PROVIDER_PATH": str(providers), **env}
        return Process(argv, {name: value for name, value in merged.items() if value is not None},
                       self.directory, logs, timeout)


def printed_counters(text):
    """Adds up what FI_BRAID_STATS=1 printed."""
    total = Counter()
    for name, value in re.findall(r"^braid: (\w+)=(\d+)$", text, re.MULTILINE):
        total[name] += int(value)
    return total
