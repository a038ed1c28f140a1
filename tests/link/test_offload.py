# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The thread that sends a soft NIC's long bursts, which is off by default on few CPUs."""

import pytest

from harness import build
from harness.programs import assert_crossed_link, run_case

STARTED = "started a thread to send long bursts"
LONG_MESSAGES = ("sizes", "edges_are_written_and_read_exactly")


def run_logged(case, host, workers, **env):
    result, = run_case(case, host, env={"FI_BRAID_WORKERS": workers, "FI_LOG_LEVEL": "info",
                                        "FI_LOG_PROV": "braid", **env})
    return result.stderr


def test_thread_sanitizer_finds_no_race():
    build.run("setarch", "--addr-no-randomize", build.thread_sanitized("tests/unit/offload_test"),
              env={"TSAN_OPTIONS": "halt_on_error=1"}).check()


@pytest.mark.parametrize("workers", ["0", "1"])
def test_workers_setting_decides_and_data_is_exact(hosts, workers):
    assert (STARTED in run_logged(LONG_MESSAGES, hosts[0], workers)) == (workers == "1")
    assert_crossed_link(hosts[0])


@pytest.mark.parametrize("name", ["child_may_close_what_it_inherits",
                                  "threaded_parent_may_fork_every_kind_of_child"])
def test_process_with_the_thread_may_fork(hosts, name):
    """What the parent's other threads held would look like a leak in a child."""
    assert STARTED in run_logged(("forks", name), hosts[0], "1", LSAN_OPTIONS="detect_leaks=0")
