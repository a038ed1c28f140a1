# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the test cases that are written in C (test.h).

A case is a pair (program, name), for TEST(name) in tests/SUBJECT/PROGRAM.c.
"""

import re
import signal
import tempfile
from pathlib import Path

import pytest

from . import build
from .agent import POLL_SECONDS
from .cluster import MULTI_NIC_FABRIC

# A prefix for run_case(): the usual 8 MiB RLIMIT_MEMLOCK, with no CAP_IPC_LOCK to bypass it.
LIMITED = ("prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-ipc_lock")

# A prefix that runs a command as the guests' ordinary user, with the same environment.
AS_USER = ["setpriv", "--reuid=user", "--regid=user", "--clear-groups"]

# With this seed a NIC loses its very first packet, so that even a short test must retransmit.
HARSH = "drop=5%,dup=2%,corrupt=1%,reorder=20%,seed=10"


# An environment in which the C harness asks for FI_THREAD_DOMAIN, so that domains have no lock.
THREAD_DOMAIN = {"BRAID_TEST_THREAD_DOMAIN": "1"}

# A mark for cases that open several endpoints in one process. The C harness spreads endpoints over
# the guest's NICs, so their packets cross the link as they do between soft NICs.
NIC_PER_ENDPOINT = pytest.mark.fabric(**vars(MULTI_NIC_FABRIC))

_EXIT_SKIPPED = 77  # from SKIP() in test.h


def cases_of(program, without=()):
    """Returns (program, name) for each TEST() in the program, except those named in `without`."""
    source = next(build.ROOT.glob(f"tests/*/{program}.c")).read_text()
    names = re.findall(r"^TEST\((\w+)\)", source, re.MULTILINE)
    assert names, f"{program}.c has no TEST()"
    assert set(without) <= set(names), f"{program}.c lacks {set(without) - set(names)}"
    return [(program, name) for name in names if name not in without]


def each_case(cases):
    """Repeats a test for each (program, name), which the test takes as its argument `case`."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case[1])


def each_case_of(program, without=()):
    return each_case(cases_of(program, without))


def assert_crossed_link(machine):
    """Asserts that the machine's operations all used the link. Returns its traffic."""
    __tracebackhide__ = True
    traffic = machine.traffic()
    assert traffic["packets_sent"] > 0 and traffic["packets_received"] > 0, traffic
    # An operation takes a packet and its ACK. A single packet comes from an earlier test in the
    # same guest, whose flow sends its final UNA once it has been idle for a second.
    assert traffic["packets_looped"] < 2, traffic
    return traffic


def _skip_if_asked(result):
    __tracebackhide__ = True
    reason = re.search(r"^skipped: (.*)", result.stdout, re.MULTILINE)
    if result.status == _EXIT_SKIPPED and reason:
        pytest.skip(reason[1])


class DrivenCase:
    """A case whose ranks the Python test starts and kills one by one.

    The test takes part in the ranks' out-of-band exchange (oob.h) as rank DRIVER_RANK.
    """

    DRIVER_RANK = 9

    def __init__(self, case, directory, **options):
        self._case = case
        self._options = options
        self._oob_directory = Path(tempfile.mkdtemp(dir=directory))
        self._ranks = {}

    def start(self, rank, machine, prefix=(), **options):
        program, name = self._case
        self._ranks[rank] = machine.start(*prefix, machine.program(program), name, rank,
                                          self._oob_directory, **{**self._options, **options})
        return self._ranks[rank]

    def expect(self, rank, event):
        """Waits for the rank to signal the event. The ranks' timeouts bound the wait."""
        __tracebackhide__ = True
        while not (self._oob_directory / f"{rank}-{event}").exists():
            self._ranks[rank].ended(within=POLL_SECONDS)
            self.check()

    def check(self):
        """Fails if a rank has failed. A rank that was killed does not count."""
        __tracebackhide__ = True
        for rank, process in list(self._ranks.items()):
            if process.ended() and process.wait().status == -signal.SIGKILL:
                del self._ranks[rank]
            elif process.ended():
                _skip_if_asked(process.wait())
                process.wait().check()

    def announce(self, event, value=b""):
        """Publishes a value that the ranks can wait for or look up."""
        temporary = self._oob_directory / "temporary"
        temporary.write_bytes(value)
        temporary.rename(self._oob_directory / f"{self.DRIVER_RANK}-{event}")


def run_case(case, *machines, prefix=(), **options):
    """Runs (program, name) as one rank on each machine, and returns their Results."""
    __tracebackhide__ = True
    program, name = case
    paths = [machine.program(program) for machine in machines]
    oob_directory = tempfile.mkdtemp(dir=machines[0].directory)
    ranks = [machine.start(*prefix, path, name, rank, oob_directory, **options)
             for rank, (machine, path) in enumerate(zip(machines, paths))]
    running = list(ranks)
    while running:
        rank = running.pop(0)
        if not rank.ended(within=POLL_SECONDS):
            running.append(rank)
        elif rank.wait().status != 0:
            for other in running:  # they may be waiting for the rank that ended
                other.kill()
            results = [each.wait() for each in ranks]
            # One rank's skip must not hide another's failure.
            if all(result.status in (0, _EXIT_SKIPPED, -signal.SIGKILL) for result in results):
                _skip_if_asked(rank.wait())
            raise AssertionError("\n\n".join(map(str, results)))
    return [rank.wait() for rank in ranks]


def run_under_thread_sanitizer(host, case, **env):
    program, name = case
    provider = build.thread_sanitized("lib/libfabric/libbraid-fi.so")
    # Older ThreadSanitizers cannot start under the address randomization of newer kernels.
    return host.run("setarch", "--addr-no-randomize",
                    build.thread_sanitized(f"tests/programs/{program}"), name,
                    env={"FI_PROVIDER_PATH": str(provider.parent),
                         "TSAN_OPTIONS": "halt_on_error=1", **env})
