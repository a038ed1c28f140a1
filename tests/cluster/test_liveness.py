# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""An MPI job outlives any pause of its guests, and soon fails when one of them is lost."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence

import pytest

from harness.process import descendants

from .tool import CHECKOUT, Tool

# The time that a job may take to end. It is far below the default FI_BRAID_TIMEOUT, and below the
# time for which TCP retries.
ENDING_SECONDS = 120
# The guests' FI_BRAID_TIMEOUT of 10 s, plus time for mpirun and the emulated guests to exit.
FAILING_SECONDS = 30


@contextlib.contextmanager
def busy_job(tool: Tool, *options: str) -> Iterator["subprocess.Popen[str]"]:
    source = CHECKOUT / "tests/mpi/until_told.c"
    compiled = tool("exec", "--", "mpicc", "-O2", "-o", "app", str(source))
    assert compiled.returncode == 0, compiled.stderr
    with tool.start("run", *options, "--", "mpirun", "-np", "2", "./app") as run:
        try:
            assert run.stdout and run.stdout.readline() == "busy\n", run.communicate()
            yield run
        finally:
            run.terminate()


def pause(pids: Sequence[int], seconds: int) -> None:
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(seconds)
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("seconds", [
    13, pytest.param(180, marks=[pytest.mark.long, pytest.mark.deadline(900)])])
def test_job_outlives_a_pause_of_a_guest_and_of_the_whole_cluster(tool: Tool, seconds: int) -> None:
    with busy_job(tool, "--switch") as run:
        processes = dict(descendants(run.pid))
        assert set(processes.values()) >= {"braid-nic", "braid-switch"}
        pause([max(pid for pid, name in processes.items() if name == "qemu-system-x86")], seconds)
        time.sleep(2)  # let traffic resume before the second pause
        pause([run.pid, *processes], seconds)
        (tool.directory / "stop").touch()
        stdout, stderr = run.communicate(timeout=ENDING_SECONDS)
    assert (run.returncode, stdout) == (0, "exact\n"), stderr


@pytest.mark.parametrize("fault, cause", [
    ("link-down", "stopped answering"),
    ("kill", "the run failed after `braid-cluster fault node1 kill`"),
])
def test_job_that_loses_a_node_fails_and_says_why(tool: Tool, fault: str, cause: str) -> None:
    with busy_job(tool) as run:
        assert tool("fault", "node1", fault).returncode == 0
        _, stderr = run.communicate(timeout=FAILING_SECONDS if fault == "link-down"
                                    else ENDING_SECONDS)
    assert run.returncode not in (0, 124, 125), stderr
    assert cause in stderr


@pytest.mark.long
def test_ssh_to_a_node_that_is_rebooted_or_killed_ends(tool: Tool) -> None:
    script = """for fault in reboot kill; do
        ssh node1 "touch '$PWD/$fault'; sleep 999" &
        until [ -e $fault ]; do sleep 0.1; done
        braid-cluster fault node1 $fault
        wait $!; echo $?
    done
    ssh node1 true; echo $?"""
    result = tool("run", "--timeout", str(ENDING_SECONDS), "--", "sh", "-c", script)
    assert (result.returncode, result.stdout.split()) == (0, ["255"] * 3), result.stderr
