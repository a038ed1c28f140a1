# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braidctl doctor's check of the connection-tracking table."""

import json
import os
import re

import pytest

from harness import build

SYSCTLS = "/proc/sys/net/netfilter"
NEEDED = 2 * 256 * os.sysconf("SC_NPROCESSORS_ONLN")  # by one rank for each CPU
LARGE = 100 * NEEDED


@pytest.fixture
def doctor(namespaces_work, hosts, tmp_path):
    """Gives a function that runs doctor on fake sysctls, and returns its advice and its text."""
    fake = tmp_path / "netfilter"
    fake.mkdir()

    def run(count, limit, **env):
        if count is not None:
            (fake / "nf_conntrack_count").write_text(f"{count}\n")
            (fake / "nf_conntrack_max").write_text(f"{limit}\n")
        line = ("unshare", "--map-root-user", "--mount", "--net", "sh", "-ec",
                f'PATH=$PATH:/sbin ip link set lo up; mount --bind "$0" {SYSCTLS}; exec "$@"',
                fake, build.sanitized("bin/braidctl"), "doctor")
        result = json.loads(hosts[0].run(*line, "--json", env=env).check().stdout)
        assert (result["conntrack_count"], result["conntrack_max"]) == (count or 0, limit or 0)
        advice = [f"{finding['finding']}; {finding['cure']}" for finding in result["findings"]
                  if "connection-tracking" in finding["finding"]]
        for each in advice:
            assert re.search("; raise net.netfilter.nf_conntrack_max.*FI_BRAID_PORTS with a "
                             "notrack rule, or lower FI_BRAID_PATHS$", each)
        return advice, hosts[0].run(*line, env=env).check().stdout

    return run


@pytest.mark.parametrize("count, limit", [(None, None), (0, 100)], ids=["no_module", "empty"])
def test_nothing_tracked_is_fine(doctor, count, limit):
    advice, text = doctor(count, limit)
    assert advice == [] and "Connection tracking is fine: nothing is tracked" in text


@pytest.mark.parametrize("count, limit", [(7, 7 + NEEDED), (LARGE * 9 // 10 - 1, LARGE)],
                         ids=["just_enough_room", "not_quite_nearly_full"])
def test_table_with_room_is_only_reported(doctor, count, limit):
    advice, text = doctor(count, limit)
    assert advice == [] and f"Connection tracking uses {count} of {limit} entries" in text


def test_limit_of_zero_is_no_limit(doctor):
    advice, text = doctor(7, 0)
    assert advice == [] and "uses 7 entries, and has no limit" in text


@pytest.mark.parametrize("count", [LARGE * 9 // 10, LARGE + 1], ids=["nearly", "overfull"])
def test_nearly_full_table_gets_advice_even_for_one_path(doctor, count):
    (advice,), text = doctor(count, LARGE, FI_BRAID_PATHS="1")
    assert f"nearly full, with {count} of {LARGE} entries" in advice
    assert "advice: the connection-tracking table" in text


@pytest.mark.parametrize("paths", [None, "", "2"])
def test_too_little_room_for_a_rank_on_each_cpu_gets_advice(doctor, paths):
    (advice,), text = doctor(8, 7 + NEEDED, FI_BRAID_PATHS=paths)
    assert re.search(f"room for {NEEDED - 1} more entries.*could need {NEEDED},", advice)
    assert f"uses 8 of {7 + NEEDED} entries" in text


def test_one_path_needs_no_room_for_more(doctor):
    advice, _ = doctor(8, 7 + NEEDED, FI_BRAID_PATHS=" 1")
    assert advice == []


def test_guests_table_is_left_out_for_a_pci_nic(cluster):
    assert "Connection tracking" not in cluster[0].run("braidctl", "doctor").check().stdout
    assert "Connection tracking" in cluster[0].run("braidctl", "doctor",
                                                   env={"FI_BRAID_DEVICE": "soft"}).stdout
