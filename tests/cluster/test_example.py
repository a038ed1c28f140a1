# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The example project, whose GitHub Actions steps are run as they are written."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from braid_cluster import seeds
from harness import skips

from .tool import CHECKOUT, DEADLINE, Tool, summary_of

EXAMPLE = CHECKOUT / "examples/cmake-project"
BUG = ["build/mailbox", "--assume-order"]

FORTRAN = """
program hello
  use mpi
  integer :: error
  call mpi_init(error)
  call mpi_finalize(error)
end program
"""


def check_out(directory: Path) -> Tool:
    shutil.copytree(EXAMPLE, directory, dirs_exist_ok=True)
    (directory / "braid").symlink_to(CHECKOUT)
    return Tool(directory)


def workflow_steps() -> str:
    """Returns the steps of one line. The only other needs sudo, and prepares the runner."""
    workflow = (EXAMPLE / ".github/workflows/mpi.yml").read_text()
    return "\n".join(re.findall(r"run: (.*braid-cluster.*)", workflow))


@pytest.fixture(scope="module")
def project(tmp_path_factory: pytest.TempPathFactory, guest_root: None) -> Tool:
    tool = check_out(tmp_path_factory.mktemp("example"))
    subprocess.run(["bash", "-e", "-c", workflow_steps()], cwd=tool.directory, check=True,
                   env={**tool.environment, "GITHUB_OUTPUT": "output"}, timeout=DEADLINE)
    return tool


def test_workflow_passes_over_the_nics_and_leaves_its_logs(project: Tool) -> None:
    assert (project.directory / "output").read_text() == f"key={project('cache-key').stdout}"
    summary = (project.directory / "logs/summary.json").read_text()
    assert re.findall(r"seed=(\d+)", summary) == ["1", "2", "3"]
    assert '"library_loaded": "lib' in summary and '"status": 0,\n  "errors": []' in summary


def test_mpirun_needs_no_guest_and_uses_the_soft_nic(project: Tool) -> None:
    result = project("exec", "--env=FI_BRAID_STATS=1", "--env=FI_BRAID_SHM=0", "--",
                     "mpirun", "-np", "5", "build/mailbox")
    assert result.returncode == 0, result.stderr
    assert max(map(int, re.findall(r"bytes_sent=(\d+)", result.stderr))) > 0


def test_repeat_finds_an_ordering_bug_that_tcp_hides(project: Tool) -> None:
    over_tcp = "mpirun --mca pml ob1 --mca btl self,tcp " + shlex.join(BUG)
    script = f"[ -e passed ] || {{ {over_tcp} && touch passed; }} && mpirun {shlex.join(BUG)}"
    result = project("run", "--repeat", "30", "--", "sh", "-c", script)
    assert (project.directory / "passed").exists(), result.stderr
    assert result.returncode == 1 and "a word of the letter is" in result.stderr
    *passed, failed = summary_of(result)["runs"]
    assert all(run["status"] == 0 for run in passed)
    assert failed["faults"] == f"drop=2%,reorder=20%,seed={len(passed) + 1}"
    again = shlex.join([str(CHECKOUT / "tools/braid-cluster"), "run", "--faults", failed["faults"],
                        "--", "sh", "-c", script])
    assert f"to run it again:\n  {again}\n" in result.stderr


def test_seeds_count_up_from_the_given_one_and_replace_the_options() -> None:
    assert seeds.specifications(" Seed = 7; drop=1%", 2) == ["drop=1%,seed=7", "drop=1%,seed=8"]
    assert seeds.specifications("none", 2) == ["none", "none"]
    assert seeds.specifications("drop=1%", None) == ["drop=1%"]
    assert seeds.command_for("dup=1%,seed=2", "bc run --rep 9 -n 3 --faults=dup=1% --".split(),
                             ["a b", "--repeat"]) == \
        "bc run -n 3 --faults dup=1%,seed=2 -- 'a b' --repeat"


def test_mpich_builds_the_project_and_spreads_over_the_nodes(tool: Tool) -> None:
    if not shutil.which("micromamba"):
        skips.missing("micromamba is needed to get MPICH")
    check_out(tool.directory)
    (tool.directory / "hello.f90").write_text(FORTRAN)
    built = tool("exec", "--mpi=mpich", "--", "sh", "-ec", "cmake -B build; make -C build;"
                 "mpifort -o hello hello.f90; mpiexec -n 3 ./hello; ldd build/mailbox")
    assert built.returncode == 0 and "/opt/mpich/lib/libmpi.so" in built.stdout, built.stderr
    result = tool("run", "--mpi=mpich", "--", "sh", "-ec",
                  "mpiexec hostname | sort; ctest --test-dir build")
    assert result.returncode == 0 and result.stdout.startswith("node0\nnode1\n"), result
    assert summary_of(result)["counters"]["node1"]["bytes_received"] > 20 * 16384
