# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The options that bring a user's software into the guests, `shell`, and the report of a hang."""

import os
import pty
import re
import select
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from .tool import CHECKOUT, DEADLINE, Tool, logs_of

AWKWARD = "a \"b\" 'c' \\ $d #e"

FORTRAN = """
program hello
  use mpi
  integer :: error
  call mpi_init(error)
  print '(a)', 'fortran'
  call mpi_finalize(error)
end program
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory: pytest.TempPathFactory, guest_root: None) -> Iterator[Tool]:
    """One run with every option, which lasts until this module's tests have finished."""
    base = tmp_path_factory.mktemp("software")
    tool = Tool(base / "project/work")
    tool.directory.mkdir(parents=True)
    (base / "far away").mkdir()
    (base / "far away/hello.cc").write_text('#include <cstdio>\nint main() { puts("c++"); }\n')
    (base / "project/hello.f90").write_text(FORTRAN)
    mounts = ["--mount", f"{base}/far away:/opt/tools", "--mount", f"{base}/project:ro"]
    built = tool("exec", *mounts, "--env", "NAME=hello", "--", "sh", "-ec",
                 "g++ -o /opt/tools/$NAME /opt/tools/$NAME.cc; mpifort -o fortran ../$NAME.f90")
    assert built.returncode == 0, built.stderr
    tool.environment["INHERITED"] = "yes"
    with tool.start("run", *mounts, "--memory", " 1.5 GiB", "--cpus", "2", "--env", "INHERITED",
                    "--env", f"AWKWARD={AWKWARD}", "--", "sh", "-c",
                    'printf "%s\\n" "$AWKWARD"; until [ -e end ]; do sleep 0.2; done') as run:
        assert run.stdout and run.stderr
        try:
            assert run.stdout.readline() == f"{AWKWARD}\n", run.stderr.read()
            yield tool
        finally:
            (tool.directory / "end").touch()
        assert run.wait(DEADLINE) == 0, run.stderr.read()


def run_on(tool: Tool, node: str, script: str) -> list[str]:
    result = tool("shell", node, "--", "sh", "-ec", script)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_program_outside_the_current_directory_runs_on_every_node(running: Tool) -> None:
    for node in "node0", "node1":
        assert run_on(running, node, "hostname; pwd; /opt/tools/hello") == [
            node, str(running.directory), "c++"]


def test_mounts_are_writable_unless_read_only(running: Tool) -> None:
    assert run_on(running, "node1", "touch /opt/tools/new here; touch ../no || echo refused") == [
        "refused"]
    assert (running.directory.parents[1] / "far away/new").exists()


def test_environment_reaches_other_nodes_untouched(running: Tool) -> None:
    assert run_on(running, "node1", 'printf "%s\\n" "$AWKWARD" $INHERITED') == [AWKWARD, "yes"]


def test_guests_have_the_memory_and_cpus_asked_for(running: Tool) -> None:
    cpus, memory = run_on(running, "node1", "nproc; grep MemTotal /proc/meminfo")
    assert cpus == "2" and 1.3 < int(memory.split()[1]) / 2**20 < 1.5


def test_fortran_runs_and_gdb_is_there(running: Tool) -> None:
    lines = run_on(running, "node0", "mpirun -np 1 ./fortran; gdb --version")
    assert lines[0] == "fortran" and lines[1].startswith("GNU gdb")


def test_shell_is_interactive_and_gives_its_status(running: Tool) -> None:
    ours, theirs = pty.openpty()
    with subprocess.Popen([CHECKOUT / "tools/braid-cluster", "shell", "node1"], stdin=theirs,
                          stdout=theirs, stderr=theirs, cwd=running.directory) as shell:
        os.close(theirs)
        seen = b""
        while b"root@node1" not in seen:
            assert select.select([ours], [], [], 120)[0], seen
            seen += os.read(ours, 4096)
        second = running("shell", "node1", "--", "true")
        os.write(ours, b"[ -t 0 ] && exit 7\n")
        assert shell.wait(120) == 7
    os.close(ours)
    assert second.returncode == 125 and "has a shell already" in second.stderr


def test_shell_names_a_node_that_is_not_there(running: Tool) -> None:
    result = running("shell", "node2")
    assert result.returncode == 2 and "no node2" in result.stderr


@pytest.mark.parametrize("options, error", [
    (["--mount", "/no/such"], "is not a directory"), (["--mount", ".:relative"], "absolute path"),
    (["--mount", ".:/usr"], "would hide"), (["--env", "A B=1"], "not the name of a variable"),
    (["--env", "NEVER_SET"], "is not set here"), (["--package", "a;b"], "Debian package"),
    (["--memory", "lots"], "is not a size"), (["--cpus", "0"], "is not a number")])
def test_bad_option_is_named(tool: Tool, options: list[str], error: str) -> None:
    result = tool("run", *options, "--", "true")
    assert result.returncode == 2 and error in result.stderr


def test_environment_is_kept_from_the_process_list(tool: Tool) -> None:
    tool.environment["TOKEN"] = "hunter2"
    result = tool("exec", "--env", "TOKEN", "--", "sh", "-c", "echo $TOKEN; cat /proc/1/cmdline")
    assert result.stdout.startswith("hunter2\nbwrap") and result.stdout.count("hunter2") == 1


@pytest.mark.long
def test_hang_shows_the_receive_beside_the_message_that_came(tool: Tool) -> None:
    shutil.copy(CHECKOUT / "tests/mpi/wrong_tag.c", tool.directory)
    assert tool("exec", "--", "mpicc", "-g", "-o", "app", "wrong_tag.c").returncode == 0
    result = tool("run", "--timeout", "45", "--", "mpirun", "-np", "2", "./app")
    assert result.returncode == 124, result.stderr
    assert re.search(r"node1:\n +process \d+ \(app, rank 1\)\n(.*\n)*"
                     r" +posted receive from rank 0 \(process \d+\) on node0 "
                     r".*\(low bits: 4242\).*\n"
                     r" +unexpected message from .*\(low bits: 1717\)", result.stderr), result
    logs: Path = logs_of(result.stderr)
    assert "4242" in (logs / "node1-pending.txt").read_text()
    assert "mpi_finalize" in (logs / "node0-backtraces.txt").read_text()
    assert re.search(r"\(rank 1\)(?s:.*)wait_for_the_wrong_tag\n.*wrong_tag.c:\d+",
                     (logs / "node1-backtraces.txt").read_text())
