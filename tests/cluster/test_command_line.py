# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-cluster's options, and `braid-cluster exec`. These tests boot no guest."""

from pathlib import Path

import pytest

from .tool import CHECKOUT, Tool, logs_of


def test_version_matches_the_makefile(tool: Tool) -> None:
    _, version = tool("--version").stdout.split()
    assert f"VERSION := {version}\n" in (CHECKOUT / "Makefile").read_text()


def test_manual_has_every_option_in_the_help(tool: Tool) -> None:
    manual = (CHECKOUT / "tools/cluster/braid-cluster.1").read_text().replace("\\-", "-")
    options = {word.rstrip(",.") for word in tool("run", "--help").stdout.split()
               if word.startswith("--") and not word.startswith("--no-")}
    assert "--faults" in options
    assert [option for option in options if option not in manual] == []


@pytest.mark.parametrize("arguments, culprit", [
    (["-n", "0", "--", "true"], "--nodes"),
    (["--timeout", "soon", "--", "true"], "--timeout"),
    (["--kernel", "5.4", "--", "true"], "6.12"),
    (["--"], "COMMAND"),
])
def test_bad_usage_is_named(tool: Tool, arguments: list[str], culprit: str) -> None:
    result = tool("run", *arguments)
    assert result.returncode == 2
    assert culprit in result.stderr.splitlines()[-1]


def test_mistyped_fault_is_named_before_any_guest_boots(tool: Tool) -> None:
    result = tool("run", "--faults", "dorp=1%", "--", "true")
    assert result.returncode == 2
    assert "dorp" in result.stderr and "drop" in result.stderr
    assert not list(logs_of(result.stderr).glob("*-qemu.log"))


def test_exec_passes_arguments_streams_and_status(tool: Tool) -> None:
    script = 'printf "[%s]" "$@"; echo complaint >&2; exit 7'
    result = tool("exec", "--", "sh", "-c", script, "sh", "a b", "--", "", "--kernel")
    assert (result.returncode, result.stdout) == (7, "[a b][--][][--kernel]")
    assert result.stderr.endswith("complaint\n")


def test_exec_of_a_missing_program_gives_127(tool: Tool) -> None:
    assert tool("exec", "--", "no-such-program").returncode == 127


def test_exec_writes_only_the_current_directory(tool: Tool) -> None:
    script = 'touch made; test -w "$0/Makefile" || echo read-only; touch /usr/made'
    result = tool("exec", "--", "sh", "-c", script, str(CHECKOUT))
    assert (tool.directory / "made").exists()
    assert result.stdout == "read-only\n"
    assert "Read-only" in result.stderr


def test_exec_sees_the_checkout_and_kernel_headers(tool: Tool) -> None:
    script = 'test -r "$0/Makefile" && cat "$KDIR/include/config/kernel.release"'
    assert tool("exec", "--", "sh", "-c", script, str(CHECKOUT)).stdout.startswith("6.12.")


@pytest.mark.parametrize("directory", ["/", "/usr/bin"])
def test_directory_that_would_hide_the_system_is_refused(directory: str) -> None:
    result = Tool(Path(directory))("exec", "--", "true")
    assert result.returncode == 125
    assert f"cannot share {directory}:" in result.stderr
