# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""How braid-cluster builds Braid and prunes its cache, tested with stub Makefiles."""

import fcntl
import os
import shutil

from .tool import CACHE, Tool, logs_of

MAKEFILE = """\
install-stack:
\tinstall -D nic $(PREFIX)/bin/braid-nic
\tinstall -D /dev/null $(PREFIX)/bin/braid-run
module:
\tinstall -D Makefile $(O)/kernel/$(notdir $(KDIR:/build=))/braid.ko
"""


def write_nic(tool: Tool, script: str) -> None:
    """Writes a stub braid-nic that runs the script and fails, before any guest boots."""
    (tool.checkout / "nic").write_text(f"#!/bin/sh\n{script} >&2\nexit 2\n")


def test_failed_build_shows_its_errors(tool: Tool) -> None:
    tool.use_scratch_checkout("install-stack:\n\techo 'nic.c:1: error: broken'; false\n")
    result = tool("run", "--", "true")
    assert result.returncode == 125
    assert "`make install-stack` failed" in result.stderr and "nic.c:1: error" in result.stderr


def test_changed_source_is_rebuilt_without_disturbing_a_run(tool: Tool) -> None:
    tool.use_scratch_checkout(MAKEFILE)
    gate = tool.directory / "gate"
    os.mkfifo(gate)
    write_nic(tool, 'read -r _ < /run/work/gate; cat "$0"')
    with tool.start("run", "--", "true") as first:
        with gate.open("w"):  # opens once the first run's NIC has started
            write_nic(tool, "echo second version")
            assert "second version" in tool("run", "--", "true").stderr
        _, stderr = first.communicate()
    assert "/run/work/gate" in stderr and "second version" not in stderr


def test_changed_source_with_an_old_date_is_rebuilt(tool: Tool) -> None:
    tool.use_scratch_checkout(MAKEFILE.replace("-D nic", "-D $(O)/nic")
                              + "install-stack: $(O)/nic\n$(O)/nic: nic\n\tcp nic $@\n")
    for version in "first", "second":
        write_nic(tool, f"echo {version} version")
        os.utime(tool.checkout / "nic", (1000, 1000))
        assert f"{version} version" in tool("run", "--", "true").stderr


def test_old_logs_are_removed_unless_in_use(tool: Tool) -> None:
    tool.use_scratch_checkout(MAKEFILE)
    write_nic(tool, "true")
    area = tool.directory / "cache/braid/logs"
    for age in range(30):
        (area / f"old{age}").mkdir(parents=True)
        os.utime(area / f"old{age}", (1000 - age, 1000 - age))
    in_use = os.open(area / "old29", os.O_RDONLY)
    fcntl.flock(in_use, fcntl.LOCK_SH)
    newest = logs_of(tool("run", "--", "true").stderr)
    os.close(in_use)
    assert {path.name for path in area.glob("[!.]*")} == {
        newest.name, "old29", *(f"old{age}" for age in range(19))}


def test_module_that_does_not_load_is_named(tool: Tool) -> None:
    assert tool("run", "--faults", "dorp=1%", "--", "true").returncode == 2  # builds the NIC
    newest = max((CACHE / "stacks").glob("[!.]*"), key=lambda path: path.stat().st_mtime)
    tool.use_scratch_checkout(MAKEFILE)
    shutil.copy(newest / "bin/braid-nic", tool.checkout / "nic")
    result = tool("run", "-n", "1", "--", "true")
    assert result.returncode == 125
    assert "node0: braid.ko did not load" in result.stderr
