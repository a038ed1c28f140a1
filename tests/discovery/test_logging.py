# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The provider logs through libfabric's logger, so FI_LOG_LEVEL and FI_LOG_PROV control it."""

import re

import pytest

from harness.programs import run_case

ONE_MESSAGE = ("transfers", "endpoint_can_send_to_itself")


def log_lines(result, level=r"\w+"):
    """The text of the provider's log lines at that level."""
    return "\n".join(re.findall(rf"^libfabric:.*:braid:.*<{level}> (.*)", result.stderr, re.M))


def send_one_message(host, **env):
    (result,) = run_case(ONE_MESSAGE, host, env=env)
    return result


def test_info_level_shows_the_nic_and_the_objects_opened(hosts):
    result = send_one_message(hosts[0], FI_LOG_LEVEL="info")
    for text in "found NIC soft:lo", "opened domain soft:lo", "opened endpoint":
        assert text in log_lines(result, "info")
    assert not log_lines(result, "debug")


def test_debug_level_shows_the_settings(hosts):
    result = hosts[0].run("fi_info", "-p", "braid",
                          env={"FI_LOG_LEVEL": "debug", "FI_BRAID_TIMEOUT": "7s"}).check()
    assert "timeout 7000 ms" in log_lines(result, "debug")


def test_info_level_names_the_hint_that_is_not_supported(hosts):
    result = hosts[0].run("fi_info", "-p", "braid", "-t", "FI_EP_DGRAM",
                          env={"FI_LOG_LEVEL": "info"})
    assert "cannot offer the type" in log_lines(result, "info")


@pytest.mark.parametrize("env", [{}, {"FI_LOG_LEVEL": "info", "FI_LOG_PROV": "tcp"}],
                         ids=["by_default", "for_another_provider"])
def test_nothing_is_logged(hosts, env):
    assert not log_lines(send_one_message(hosts[0], **env))
