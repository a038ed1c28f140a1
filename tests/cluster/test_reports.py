# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What a run reports: its traffic, crashes, peers' names, log directory and summary."""

import re
import shutil
import stat

import pytest

from .tool import CHECKOUT, Result, Tool, summary_of

TOTALS = re.compile(r"braid-cluster: ([\d,]+) bytes through the NICs, ([\d,]+) packets resent, "
                    r"([\d,]+) faults injected")

# Both ranks crash. The first to be saved must not make mpirun kill the one with the larger core.
CRASH = r"""
#include <mpi.h>
#include <string.h>

static void store_through_null(volatile int *nowhere)
{
    *nowhere = 1;
}

int main(int argc, char **argv)
{
    static char message[1 << 20], ballast[100 << 20];
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Bcast(message, sizeof(message), MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1)
        memset(ballast, 1, sizeof(ballast));
    MPI_Barrier(MPI_COMM_WORLD);
    store_through_null(0);
    return MPI_Finalize();
}
"""

# node1's NIC is replaced last, so the totals must include those of the NIC that was killed.
SCRIPT = """
mpirun -np 2 ./wrong_tag & job=$!
until ssh node1 braidctl pending | grep 1717; do sleep 0.5; done > pending
braidctl stats > stats
kill $job; wait $job
mpirun -np 2 './a:b*'; status=$?
braid-cluster fault node1 nic-restart
exit $status
"""


@pytest.fixture(scope="module")
def crashed(tmp_path_factory: pytest.TempPathFactory, guest_root: None) -> tuple[Tool, Result]:
    tool = Tool(tmp_path_factory.mktemp("crash"))
    (tool.directory / "crash.c").write_text(CRASH)
    shutil.copy(CHECKOUT / "tests/mpi/wrong_tag.c", tool.directory)
    assert tool("exec", "--", "sh", "-ec", "mpicc -g -o 'a:b*' crash.c; "
                "mpicc -o wrong_tag wrong_tag.c").returncode == 0
    (tool.directory / "ci logs").mkdir()
    for name in "node5-console.log", "notes.txt":
        (tool.directory / "ci logs" / name).touch()
    result = tool("run", "--logs", "ci logs", "--faults", "drop=10%", "--timeout", "5m", "--",
                  "sh", "-c", SCRIPT)
    print(result.stderr)
    return tool, result


def test_last_line_and_summary_give_the_traffic(crashed: tuple[Tool, Result]) -> None:
    _, result = crashed
    line = TOTALS.fullmatch(result.stderr.splitlines()[-1])
    assert line and "NO NIC" not in result.stderr
    size, resent, faults = (int(number.replace(",", "")) for number in line.groups())
    summary = summary_of(result)
    nodes = summary["counters"]
    assert 1 << 20 < size == summary["traffic"]["bytes"] < 2 << 20
    assert nodes["node1"]["bytes_received"] > 1 << 20
    assert resent == summary["traffic"]["packets_resent"]
    assert faults == 1 + sum(node["faults_dropped"] for node in nodes.values()) > 1
    assert summary["status"] == result.returncode == 128 + 11


def test_crash_gives_a_source_line_and_a_core_that_gdb_reads(crashed: tuple[Tool, Result]) -> None:
    tool, result = crashed
    assert re.search(r"node1: process \d+ \(a:b\*, rank 1\) died of SIGSEGV\n(.*\n)*"
                     r".* store_through_null.*\n.*crash\.c:7", result.stderr)
    _, crash = summary_of(result)["crashes"]
    assert "cut short" not in result.stderr
    gdb = tool("exec", "--", "gdb", "-batch", "-ex", "bt", "a:b*", f"ci logs/{crash['core']}")
    assert "store_through_null (nowhere=0x0) at crash.c:7" in gdb.stdout


def test_peers_are_named_by_node_process_and_rank(crashed: tuple[Tool, Result]) -> None:
    tool, _ = crashed
    assert re.search(r"message from rank 0 \(process \d+\) on node0 at 127\.0\.2\.1:\d+",
                     (tool.directory / "pending").read_text())
    assert re.search(r"on node1 at 127\.0\.2\.2:\d+\n", (tool.directory / "stats").read_text())


def test_logs_are_plain_files_of_this_run_with_portable_names(crashed: tuple[Tool, Result]) -> None:
    logs = crashed[0].directory / "ci logs"
    names = {path.name for path in logs.iterdir()}
    assert {"node1-console.log", "notes.txt", "cores"} < names and "node5-console.log" not in names
    for path in logs.rglob("*"):
        assert stat.S_IFMT(path.lstat().st_mode) in (stat.S_IFREG, stat.S_IFDIR)
        assert re.fullmatch(r"\w[\w.+-]*", path.name)


def test_mpi_that_bypasses_the_nics_is_reported(tool: Tool) -> None:
    """The library has a name of MPI's and is outside the root, as a user's own MPI would be."""
    assert tool("exec", "--", "sh", "-c",
                "echo 'int f(void) { return 0; }' | gcc -shared -o libmpi.so.12 -xc -"
                ).returncode == 0
    result = tool("run", "--", "ssh", "node1",
                  f"LD_PRELOAD={tool.directory}/libmpi.so.12 /bin/true")
    assert result.returncode == 0
    assert "WARNING: NO NIC CARRIED ANY DATA, though libmpi.so.12 was loaded" in result.stderr


def test_required_traffic_fails_a_run_that_had_none(tool: Tool) -> None:
    """Each execution also finds that the one before has left nothing running on node1."""
    result = tool("run", "--require-traffic", "--repeat", "2", "--switch", "--faults", "dup=1%",
                  "--", "ssh", "node1", "! pgrep -x tail && setsid -f tail -f /dev/null >&- 2>&-")
    summary = summary_of(result)
    assert [run["status"] for run in summary["runs"]] == [0, 0], result.stderr
    assert result.returncode == 125 and "NO NIC CARRIED ANY DATA" in summary["errors"][0]


def test_newest_cores_are_kept_and_removed_logs_are_named(tool: Tool) -> None:
    script = ("for i in 1 2 3 4 5; do sh -c 'kill -ABRT $$'; done; ls logs/cores; git init -q .;"
              "git status > /dev/null && rm -r logs")
    result = tool("run", "-n", "1", "--logs", "logs", "--", "sh", "-c", script)
    assert (result.stdout.count(".txt"), result.stdout.count(".core")) == (5, 4)
    assert result.returncode == 125 and "has removed the logs" in result.stderr, result.stderr


def test_failure_to_set_up_is_in_the_summary(tool: Tool) -> None:
    result = tool("run", "--logs", "logs", "--mount", ".:/usr", "--", "true")
    assert result.returncode == 2
    assert "would hide" in (tool.directory / "logs/summary.json").read_text()


def test_somebody_elses_summary_is_kept(tool: Tool) -> None:
    (tool.directory / "summary.json").write_text("mine")
    result = tool("run", "--logs", ".", "--", "true")
    assert result.returncode == 2 and "is not braid-cluster's" in result.stderr
    assert (tool.directory / "summary.json").read_text() == "mine"
