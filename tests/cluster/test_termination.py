# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""However a run ends, it gives the right status and leaves nothing behind."""

import contextlib
import os
import select
import signal
import subprocess

import pytest

from harness.process import descendants

from .tool import Tool, logs_of

WARNING_MODULE = """
#include <linux/module.h>

static int __init complain(void)
{
    WARN_ON(1);
    return 0;
}
module_init(complain);
MODULE_DESCRIPTION("Warns");
MODULE_LICENSE("GPL");
"""

# The first process exceeds only its cgroup's limit, which must not fail the run. The second
# exhausts the guest's memory.
EXHAUST_MEMORY = """
cd /sys/fs/cgroup; echo +memory > cgroup.subtree_control; mkdir small; echo 20M > small/memory.max
sh -c 'echo 0 > small/cgroup.procs; exec sort /dev/zero'; echo $?
tail /dev/zero; echo $?
"""

PING_ALL = "for n in 0 1 2 3; do busybox ping -c 1 -W 30 node$n > /dev/null && echo $n; done"


def start_and_await(tool: Tool, *options: str, script: str) -> "subprocess.Popen[str]":
    """Returns while the script is running, which also shows that output is not buffered."""
    process = tool.start("run", *options, "--", "sh", "-c", f"echo started; {script}")
    assert process.stdout
    assert process.stdout.readline() == "started\n", process.communicate()
    return process


def test_timeout_gives_124_and_keeps_the_output(tool: Tool) -> None:
    result = tool("run", "-n", "1", "--timeout", "0.05m", "--",
                  "sh", "-c", "echo so far; sleep 999")
    assert (result.returncode, result.stdout) == (124, "so far\n")
    assert "still running after 3 s" in result.stderr


def test_kernel_warning_on_any_node_fails_the_run(tool: Tool) -> None:
    (tool.directory / "complain.c").write_text(WARNING_MODULE)
    (tool.directory / "Kbuild").write_text("obj-m := complain.o\n")
    built = tool("exec", "--", "sh", "-c", 'make -C "$KDIR" M="$PWD"')
    assert built.returncode == 0, built.stderr
    result = tool("run", "--", "ssh", "node1", f"insmod {tool.directory}/complain.ko && echo ok")
    assert (result.returncode, result.stdout) == (125, "ok\n")
    assert "node1: the kernel warned" in result.stderr and "complain.c" in result.stderr


def test_kernel_panic_fails_the_run(tool: Tool) -> None:
    result = tool("run", "-n", "1", "--", "sh", "-c", "echo c > /proc/sysrq-trigger")
    assert result.returncode == 125
    assert "Kernel panic" in result.stderr


@pytest.mark.parametrize("number, status", [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_signal_leaves_no_process_or_socket(tool: Tool, number: int, status: int) -> None:
    tool.environment["TMPDIR"] = str(tool.directory)
    process = start_and_await(tool, "-n", "1", script="sleep 999")
    processes = dict(descendants(process.pid))
    handles = []
    for pid in processes:
        with contextlib.suppress(ProcessLookupError):  # a short-lived process has already exited
            handles.append(os.pidfd_open(pid))
    os.killpg(process.pid, number)
    _, stderr = process.communicate(timeout=60)

    assert set(processes.values()) >= {"qemu-system-x86", "virtiofsd", "braid-nic"}
    assert process.returncode == status and "Traceback" not in stderr
    for handle in handles:
        assert select.select([handle], [], [], 10)[0], "a process lives on"
        os.close(handle)
    assert list(tool.directory.iterdir()) == []
    suffixes = {path.suffix for path in logs_of(stderr).glob("*.*")}
    assert suffixes - {".json"} == {".log"} and (status < 0 or ".json" in suffixes)
    assert tool("shell", "--run", str(logs_of(stderr)), "node0", "--", "true").returncode == 125


@pytest.mark.long
def test_second_run_with_four_nodes_and_an_iommu_leaves_the_first_alone(tool: Tool) -> None:
    with start_and_await(tool, "-n", "1", "--timeout", "600",
                         script="until [ -e over ]; do sleep 1; done; echo survived") as first:
        group = "/sys/class/infiniband/braid0/device/iommu_group/type"
        second = tool("run", "-n", "4", "--iommu", "--", "ssh", "node3",
                      f"{PING_ALL}; cut -c 1-3 {group}")
        (tool.directory / "over").touch()
        stdout, stderr = first.communicate()
    assert (second.returncode, second.stdout.split()) == (0, ["0", "1", "2", "3", "DMA"])
    assert (first.returncode, stdout) == (0, "survived\n")
    assert logs_of(stderr) != logs_of(second.stderr)


def test_guest_that_runs_out_of_memory_is_named_with_a_hint(tool: Tool) -> None:
    result = tool("run", "-n", "1", "--memory", "512M", "--", "sh", "-c", EXHAUST_MEMORY)
    assert (result.returncode, result.stdout) == (125, "137\n137\n")
    assert "node0 ran out of memory, and its kernel killed tail; it has 512 MiB" in result.stderr
    assert "--memory" in result.stderr and "the kernel warned" not in result.stderr
