# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The environment that a command finds in the guests.

Booting is slow, so one run executes every script in SCRIPTS, and each test checks one's output.
"""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from .tool import Tool, Result, logs_of

PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char host[64];
    int rank, sum;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof(host));
    printf("%d %s %d\n", rank, host, sum);
    return MPI_Finalize();
}
"""

SCRIPTS = {
    "local": "hostname; id -un; ulimit -l; echo $FI_PROVIDER; pwd",
    "remote": "ssh node1 'hostname; id -un; ulimit -l; echo $FI_PROVIDER'",
    "homes": "echo ~ ~user; ssh node1 'echo $HOME'",
    "devices": "stat -c %a /dev/infiniband/uverbs0 /dev/udmabuf; ls /sys/class/infiniband",
    "modules": "modprobe dummy && rmmod braid && modprobe braid && ls /sys/class/infiniband",
    "coherence": 'echo old > file; cat file; ssh node1 "echo newer > \'$PWD/file\'"; cat file',
    "user": "runuser -u user -- mpirun -H node0,node1 sh -c 'id -un > by-user-$(hostname)'",
    "mpi": "mpirun -np 4 ./app | sort",
    "packets": "cat /sys/class/infiniband/braid0/ports/1/hw_counters/packets_sent",
    "overruled": "count() { cat /sys/class/infiniband/braid0/ports/1/hw_counters/bytes_sent; };"
                 "count; mpirun --mca pml ob1 --mca btl self,tcp -np 2 ./app | sort; count",
    "no-fallback": "rmmod braid; mpirun -np 2 -x FI_PROVIDER=tcp ./app || echo refused",
}

ARGUMENTS = ["a b", "it's", "--", "", "$HOME\n"]
OUTPUT_LINES = 300_000

FINAL_SCRIPT = f"""
printf '[%s]' "$@" > arguments
sleep 1000 &
echo complaint > /dev/stderr
seq {OUTPUT_LINES}
exit 42
"""


@dataclass
class Run:
    directory: Path
    result: Result

    def lines(self, name: str) -> list[str]:
        print((self.directory / f"{name}.err").read_text())
        return (self.directory / f"{name}.out").read_text().splitlines()


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Run:
    tool = Tool(tmp_path_factory.mktemp("guests") / "a directory, with spaces")
    tool.directory.mkdir(mode=0o700)
    (tool.directory / "app.c").write_text(PROGRAM)
    compiled = tool("exec", "--", "mpicc", "-o", "app", "app.c")
    assert compiled.returncode == 0, compiled.stderr
    script = "".join(f"timeout 120 bash -c {shlex.quote(snippet)} > {name}.out 2> {name}.err\n"
                     for name, snippet in SCRIPTS.items())
    result = tool("run", "-n", "2", "--", "sh", "-c", script + FINAL_SCRIPT, "sh", *ARGUMENTS)
    print(result.stderr)
    return Run(tool.directory, result)


def test_status_is_the_commands_though_it_left_a_process(run: Run) -> None:
    assert run.result.returncode == 42, run.result.stderr


def test_streams_arrive_whole_and_apart(run: Run) -> None:
    assert run.result.stdout.split() == [str(number + 1) for number in range(OUTPUT_LINES)]
    assert run.result.stderr.splitlines()[-2] == "complaint"


def test_arguments_arrive_untouched(run: Run) -> None:
    assert (run.directory / "arguments").read_text() == "".join(f"[{word}]" for word in ARGUMENTS)


def test_command_runs_as_root_on_node0_in_the_current_directory(run: Run) -> None:
    assert run.lines("local") == ["node0", "root", "unlimited", "braid", str(run.directory)]


def test_ssh_gives_the_same_environment(run: Run) -> None:
    assert run.lines("remote") == ["node1", "root", "unlimited", "braid"]


def test_homes_are_where_no_shared_directory_covers_them(run: Run) -> None:
    assert run.lines("homes") == ["/run/home/root /run/home/user", "/run/home/root"]


def test_devices_are_open_to_all(run: Run) -> None:
    assert run.lines("devices") == ["666", "666", "braid0"]


def test_modules_can_be_loaded_by_name(run: Run) -> None:
    assert run.lines("modules") == ["braid0"]


def test_one_guest_sees_anothers_write_at_once(run: Run) -> None:
    assert run.lines("coherence") == ["old", "newer"]


def test_ordinary_user_runs_jobs_whose_files_are_the_callers(run: Run) -> None:
    assert run.lines("user") == []
    for node in "node0", "node1":
        made = run.directory / f"by-user-{node}"
        assert (made.read_text(), made.stat().st_uid) == ("user\n", os.getuid())


def test_bare_mpirun_spreads_over_the_nodes_and_uses_the_nic(run: Run) -> None:
    assert run.lines("mpi") == ["0 node0 6", "1 node1 6", "2 node0 6", "3 node1 6"]
    assert int(run.lines("packets")[0]) > 0


def test_user_can_overrule_the_choice_of_network(run: Run) -> None:
    before, *results, after = run.lines("overruled")
    assert results == ["0 node0 1", "1 node1 1"] and before == after


def test_mpi_fails_rather_than_fall_back_to_tcp(run: Run) -> None:
    assert run.lines("no-fallback")[-1] == "refused"
    output = "".join(path.read_text() for path in run.directory.glob("no-fallback.*"))
    assert "pml" in output.lower()


def test_logs_hold_each_guests_console(run: Run) -> None:
    for node in "node0", "node1":
        assert "braid" in (logs_of(run.result.stderr) / f"{node}-console.log").read_text()
