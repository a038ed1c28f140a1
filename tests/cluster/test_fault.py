# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster fault` finds its run, and no fault changes that run's exit status."""

import pytest

from braid_cluster.fault_options import FAULTS

from .tool import CHECKOUT, Tool
from .test_termination import start_and_await

SCRIPT = """
until [ -e go ]; do sleep 0.2; done
braid-cluster fault node1 kill && braid-cluster fault node1 kill && echo killed
braid-cluster fault node1 link-up; echo $?
braid-cluster fault node0 link-up; echo $?
exit 7
"""


@pytest.mark.parametrize("path", ["tools/cluster/braid-cluster.1", "Documentation/user/cluster.md"])
def test_every_fault_is_documented(path: str) -> None:
    text = (CHECKOUT / path).read_text().replace("\\-", "-")
    assert [word for word in [*FAULTS, "--nic", "--run"] if word not in text] == []


@pytest.mark.parametrize("arguments, status, culprit", [
    (["node1", "kill"], 125, "no run is under way in"),
    (["--run", "no-such-logs", "node1", "kill"], 125, "no-such-logs"),
    (["host1", "kill"], 2, "such as node1"),
    (["node1", "drop"], 2, "a SPEC is like"),
])
def test_mistake_is_named(tool: Tool, arguments: list[str], status: int, culprit: str) -> None:
    result = tool("fault", *arguments)
    assert result.returncode == status and culprit in result.stderr.splitlines()[-1]


@pytest.mark.long
def test_run_in_this_directory_is_found_and_keeps_its_status(tool: Tool) -> None:
    with start_and_await(tool, "--timeout", "200", script=SCRIPT) as run:
        stopped = tool("fault", "node0", "nic-stop")
        (tool.directory / "go").touch()
        stdout, stderr = run.communicate()
    assert (stopped.returncode, stopped.stdout, stopped.stderr) == (0, "", "")
    assert (run.returncode, stdout.split()) == (7, ["killed", "125", "125"])
    assert "node1 has been killed" in stderr and "give nic-continue" in stderr
